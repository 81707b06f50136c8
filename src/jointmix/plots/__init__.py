"""Figures. Each is readable in grey."""
