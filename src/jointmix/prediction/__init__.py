"""Predictions from a fit, and how good they are."""
