"""A model as a query that DuckDB, SQLite and PostgreSQL read alike."""
