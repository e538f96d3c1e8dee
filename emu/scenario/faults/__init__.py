"""What a script can do to cables, nodes and packets."""
