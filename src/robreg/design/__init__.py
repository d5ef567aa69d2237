"""The rows of a problem as blocks of (φ, y, w): in memory, streamed from disk, or on a Dask cluster."""
