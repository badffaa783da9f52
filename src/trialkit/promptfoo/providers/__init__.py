"""promptfoo's providers. Each sends the request that promptfoo would send."""
