"""What runs on a host: RxD, and the look-up of paths."""
