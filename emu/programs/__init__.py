"""Real programs, such as OpenSM, run in lock step with the emulation. `driver.py` says how that works."""
