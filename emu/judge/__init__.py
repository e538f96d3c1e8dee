"""Watching a subnet and judging it, in the same way under every manager.

`judge.py` gives the verdict, `settling.py` waits until one is due, and `recovery.py` measures each healing on the way.
`invariants.py` says what else must hold, and `causes.py` explains a breach from the log of Sets.
"""
