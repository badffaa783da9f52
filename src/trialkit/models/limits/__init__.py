"""Limits on model calls: a run's rate limits and budget, and one agent's steps and cost."""
