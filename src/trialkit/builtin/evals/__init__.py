"""One eval file for each benchmark. The first line of a file's docstring is what `trialkit run builtin:` lists."""
