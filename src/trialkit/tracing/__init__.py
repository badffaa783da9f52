"""Records what happens inside a running trial: its steps, spans, checks, outputs and logs.

`state.py` holds the data, and lets any code find the current trial through a context variable. `host.py` defines
what a trial can ask of its run. Most other modules implement a part of the `tk` API on top of those two.
"""
