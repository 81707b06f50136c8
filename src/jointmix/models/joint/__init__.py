"""Joint models of markers and time to an event."""
