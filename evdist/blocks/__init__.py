"""Dask and zarr plumbing: intake, sampling, map-reduce, iteration, progress and stores."""
