"""The command line. Each command reads its flags, calls the Python API, and prints the result."""
