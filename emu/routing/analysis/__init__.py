"""What the engines share: a fabric as arrays, its shape, and the balancing of load."""
