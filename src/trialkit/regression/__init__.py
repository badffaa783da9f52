"""Regression testing with `--base`: finding the baseline, running it, and confirming what changed."""
