"""Timings and long simulations; see docs/performance.md and docs/accuracy.md."""
