"""Arrays, frames and Dask collections, read as batches."""
