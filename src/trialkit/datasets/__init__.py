"""Cases, from files and from Python."""
