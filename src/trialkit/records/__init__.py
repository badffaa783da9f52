"""The immutable records that describe runs, trials, scores and comparisons. Nothing here does I/O."""
