"""The emulated hardware and its faults."""
