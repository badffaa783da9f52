"""Patches that watch the app's code during a run: its HTTP requests, OpenTelemetry spans, threads and exits."""
