"""Who may send which command."""
