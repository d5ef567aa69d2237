"""From the user's options and table to a model."""
