"""Importers for production traces. Each reads its format into a `trace.Trace`, and `trials.py` makes that a trial."""
