"""Patterns of RxD messages between hosts, with every payload checked."""
