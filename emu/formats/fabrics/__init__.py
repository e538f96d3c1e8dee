"""The files that describe a fabric."""
