"""Integrals over a latent effect: distributions, rules and the ladder that refines them."""
