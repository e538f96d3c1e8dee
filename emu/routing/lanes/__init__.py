"""The sharing of paths among layers, so that no layer holds a credit loop. Each layer becomes an SL on its own VL."""
