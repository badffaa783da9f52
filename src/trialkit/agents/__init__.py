"""Conversations, and the agents that hold them or work on tasks."""
