"""Pure functions from a fabric to forwarding tables."""
