"""The user's project: its config, environment and git state."""
