"""MPI collectives over RxD, split into levels as Open MPI's HAN component does.

A call on a `communicator` is laid out in `buffers`, and `plan` chooses its steps by the `rules`. Each step is an
algorithm from `components`. `ranks` runs them in virtual time, and `transport` carries their messages between hosts.
"""
