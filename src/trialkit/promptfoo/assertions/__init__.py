"""promptfoo's assertions. Each passes and fails where it does in promptfoo, even if a scorer of ours differs."""
