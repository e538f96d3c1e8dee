"""Dimension order on a torus, on two lanes."""
