"""Wires the network, the manager and the hosts together."""
