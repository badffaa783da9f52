"""Reads the files of a config into data that remembers its positions."""
