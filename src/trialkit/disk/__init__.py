"""Low-level file handling: atomic writes, full-disk errors, and a dictionary that spills to disk."""
