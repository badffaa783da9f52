"""Caching the results of the app's own functions with `tk.cached`."""
