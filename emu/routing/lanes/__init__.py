"""The sharing of paths among layers, so that no layer holds a credit loop."""
