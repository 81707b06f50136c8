"""Population summaries of a response: means over a grid, their contrasts and slopes, and coefficients."""
