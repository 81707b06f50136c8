"""Fits as JSON. Loading reads names, numbers and trees of expressions, and runs nothing from the file."""

from jointmix.storage.document import fit_document, load_fit

__all__ = ["fit_document", "load_fit"]
