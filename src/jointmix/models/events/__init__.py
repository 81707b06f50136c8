"""Follow-up, hazards and the transitions that they drive."""
