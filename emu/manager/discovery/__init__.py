"""Finding out what is in the subnet, and whether that has changed."""
