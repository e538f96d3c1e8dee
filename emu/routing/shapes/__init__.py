"""What the cabling alone says of a fabric: its shape as a fat-tree or a mesh, and what seems to be missing."""
