"""Runs promptfoo configs as evals. Providers and prompts are axes, tests are cases, and assertions are scores."""
