"""Maximising a likelihood and certifying the result."""
