"""Nodes, cables and forwarding tables as plain data, and generators for them."""
