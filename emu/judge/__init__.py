"""Watching a subnet and judging it, in the same way under every manager."""
