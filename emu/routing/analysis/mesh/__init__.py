"""Meshes and tori: their shape from the cabling alone, and the orders that follow from it."""
