"""The files that hold forwarding tables, service levels and lanes."""
