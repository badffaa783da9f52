"""The cache that records model calls and `tk.cached` results, and replays them."""
