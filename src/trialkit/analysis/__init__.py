"""Summaries, gates and comparisons of stored trials."""
