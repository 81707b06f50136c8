"""What is computed from the estimates."""
