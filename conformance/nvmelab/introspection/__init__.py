"""Every subcommand, option and profile key, for shell completion and the manual's reference."""
