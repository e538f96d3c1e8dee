"""Open MPI HAN rules, and collectives over RxD."""
