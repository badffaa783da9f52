"""The agent programs that trialkit knows by name. Each is installed on the host, and mounted in the sandbox."""
