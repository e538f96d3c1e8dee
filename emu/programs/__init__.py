"""Real programs, such as OpenSM, run in lock step: the program and the emulation take turns, and share virtual time.

`driver.py` says how that works. In this package "Linux" is the real kernel, and "the kernel" is emu's event scheduler.
"""
