"""Fits as JSON. Loading reads numbers and formula text, and the formulas are parsed, never run."""

from jointmix.storage.document import fit_document, load_fit

__all__ = ["fit_document", "load_fit"]
