"""The life cycle of a run: collecting evals, planning, running, resuming and rescoring."""
