"""What runs on a host: RxD, the look-up of paths, and the joining of multicast groups."""
