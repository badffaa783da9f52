"""Hooks into the app under test: its HTTP libraries, its threads and its OpenTelemetry spans."""
