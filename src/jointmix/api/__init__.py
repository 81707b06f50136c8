"""The functions and result objects that users call."""
