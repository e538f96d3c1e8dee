"""What every package shares: errors, enums, limits, seeded random streams, and the safe writing of files."""
