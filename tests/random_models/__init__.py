"""Seeded random models with their data, and what must hold of any fit. See CONTRIBUTING.md."""
