"""Has a model draft cases for an eval, for `trialkit generate`."""
