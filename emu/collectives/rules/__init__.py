"""The dynamic rules files of Open MPI's HAN component: reading, checking, look-up and writing."""
