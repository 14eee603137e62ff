"""What outlasts a loss of power."""
