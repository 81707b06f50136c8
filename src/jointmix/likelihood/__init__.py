"""Rows, integrals over groups of rows, and their derivatives."""
