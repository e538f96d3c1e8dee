"""The files that `load_tables` reads, and how far a damaged one can be believed."""
