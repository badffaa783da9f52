"""The user's project: its config file, eval files, environment and git state."""
