"""Records, settings and errors. No I/O."""
