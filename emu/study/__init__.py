"""Jobs that make many runs: the studies of discovery orders, failures and mesh origins, and the hunt."""
