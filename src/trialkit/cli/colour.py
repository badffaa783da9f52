"""Reads the environment variables that turn colour off. It does not import rich, which is slow to load."""

import os


def colour_is_off() -> bool:
    if os.environ.get("NO_COLOR"):
        return True
    return os.environ.get("FORCE_COLOR", "").strip().lower() in ("0", "false")
