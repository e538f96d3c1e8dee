"""The first phase of a heavy sweep: finding the nodes and cables of the subnet."""
