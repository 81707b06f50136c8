"""New data from a model."""
