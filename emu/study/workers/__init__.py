"""Where runs happen: in this process, on local processes, or on a Dask cluster."""
