"""Marks the fields of a record that are also command-line flags."""

from typing import Any

from msgspec import Meta


def flag(group: str, help: str, *names: str, **limits: Any) -> Meta:
    """Marks a field that also has a flag. `names` replace the one made from the field's name."""
    return Meta(description=help, extra={"group": group, "names": names}, **limits)
