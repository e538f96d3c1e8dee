"""The orders in which a manager can find the switches: which there are, and how to bring one about."""
