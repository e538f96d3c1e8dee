"""The search for faults from which a fabric does not heal."""
