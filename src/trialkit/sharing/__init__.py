"""Runs on their way to a team server or to S3."""
