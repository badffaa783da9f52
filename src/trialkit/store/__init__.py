"""Runs, cases, trials and scores in SQLite, with large values as blobs."""
