"""Step 1 of the default: which rows are errors. docs/screen.md explains it."""
