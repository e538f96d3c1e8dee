"""The readers and writers of every file format."""
