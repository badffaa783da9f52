"""Marks the fields of a record that are also command-line flags."""

from typing import Any

from msgspec import Meta


def flag(group: str, help: str, *names: str, **limits: Any) -> Meta:
    """Return the annotation that gives a field a command-line flag.

    `group` is the heading in `--help`. `names` replace the flag name that is derived from the field's name. `limits`
    are msgspec constraints, such as `ge=0`.
    """
    return Meta(description=help, extra={"group": group, "names": names}, **limits)
