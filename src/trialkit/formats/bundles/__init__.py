"""Bundles: a whole run as one ZIP archive of JSON and attachments. docs/exchange.md describes the format."""
