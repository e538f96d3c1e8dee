"""Deciding what the devices are to hold, writing it, and reading it back."""
