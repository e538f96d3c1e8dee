"""From what a user gives to what a run needs: its options, a site's opensm.conf, partitions, and users' own code."""
