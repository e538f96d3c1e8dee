"""Real programs, run in lock step with the emulation. `library/lockstep.h` says how that works."""
