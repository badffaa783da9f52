"""Agents, in two roles.

An agent under test holds a conversation with a scripted or simulated user: see `conversation.py`. An agent in a
benchmark works on a task in a sandbox: see `shell.py` for the built-in one, and `programs.py` for external programs.
"""
