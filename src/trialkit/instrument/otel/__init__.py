"""Copies the app's OpenTelemetry spans into the running trial's trace. Start with `capture.py`."""
