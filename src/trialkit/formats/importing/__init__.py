"""Reads files of results: bundles, tables, and what other tools write."""
