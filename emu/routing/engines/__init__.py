"""One module or package for each routing engine."""
