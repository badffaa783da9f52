"""`tk.gateway`: a local HTTP server through which another process makes model calls as part of a trial."""
