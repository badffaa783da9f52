"""The release. Asking importlib.metadata would add to the start of every run."""

VERSION = "0.1.0"
