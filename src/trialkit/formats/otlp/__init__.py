"""Exporting trials as OpenTelemetry traces, in the JSON encoding of OTLP."""
