"""Fits as JSON. Loading reads numbers and formula text, and the formulas are parsed, never run."""

from jointmix.storage.document import load_fit, save_fit

__all__ = ["load_fit", "save_fit"]
