"""Real programs, such as OpenSM, run in lock step with the emulation. `program.py` says how that works."""
