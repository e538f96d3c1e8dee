"""emu's subnet manager (SM). It learns about the subnet only through SMPs.

`manager.py` is its one task, and does all the waiting. `states.py` says what comes next: a heavy sweep, a light sweep
or a read-back. Those are generators that do no I/O. They yield batches of SMPs (`batches.py`), and keep what they learn
in the subnet database. `election.py` settles which SM is master, and `sa.py` answers the hosts.
"""
