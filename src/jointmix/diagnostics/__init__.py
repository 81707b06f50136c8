"""Checks of the integral, of the plug-in shortcut and of the model."""
