"""Runs the JavaScript and Python that a config holds or refers to."""
