"""Has a model label stored trials, for `trialkit analyze --model` and `--ask`."""
