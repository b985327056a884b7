"""Arrays, frames, files and Dask collections, read as rows."""
