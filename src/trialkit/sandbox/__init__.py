"""Sandboxes: isolated environments in which evals and agents run commands.

`selection.choose_sandbox` turns a user's options into a `SandboxSpec` while a run is planned. For each trial,
`startup.open_sandbox` then starts that spec's backend and returns a `Sandbox`. `backend.py` defines what a backend
must provide, and `backends/` holds the implementations.
"""
