"""What a script sees: the emulator, a running subnet, its faults and its endpoints."""
