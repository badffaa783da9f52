"""Uploading runs to a team server or to S3, and downloading baselines from a team server."""
