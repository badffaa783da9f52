"""The HTTP servers: the local dashboard (`trialkit view`) and the team server (`trialkit serve`)."""
