"""Low-level file handling: atomic writes, full-disk errors, scratch folders, and a dictionary that spills to disk."""
