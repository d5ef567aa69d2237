"""Where the parts of a table live: in memory, in a temporary file, or on a Dask cluster."""
