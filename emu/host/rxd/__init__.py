"""Reliable datagrams, after libfabric's RxD."""
