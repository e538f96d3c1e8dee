"""Packet layouts."""
