"""What every package shares: errors, enums, limits, events and the port protocol."""
