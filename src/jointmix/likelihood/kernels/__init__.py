"""The compiled loops of the likelihood."""
