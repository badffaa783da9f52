"""`trialkit optimize`: searches for a better text on the development cases, and tests it on the held-out ones."""
