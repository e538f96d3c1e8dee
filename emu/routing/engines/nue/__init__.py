"""Routes that fit any number of lanes, because credit loops are avoided while the paths are searched for."""
