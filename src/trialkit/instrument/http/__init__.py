"""Captures the HTTP requests that the app makes during a trial. To add a library, start with `registry.py`."""
