"""Running work in row blocks on Dask. Nothing here knows about the methods."""
