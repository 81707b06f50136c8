"""From formula text to designs that are frozen at fit time."""
