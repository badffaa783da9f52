"""Read JSON that comes from outside, and so may be invalid or incomplete."""

from typing import Any

import msgspec

from trialkit.values.jsonable import to_jsonable

Json = dict[str, Any]
"""A JSON object."""

WRONG_SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""What code raises when it reads JSON that does not have the shape it expects."""


def try_parse_json(data: bytes | str) -> Any:
    """Return the parsed value, or None if `data` is not JSON."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass

    # msgspec refuses half of a surrogate pair, which is how a reply ends if it is cut off inside an emoji.
    import json

    try:
        return to_jsonable(json.loads(data))
    except (ValueError, RecursionError):
        return None


def read_count(counts: Json | None, name: str) -> int:
    """Return a count from an object. It is 0 if the count or the whole object is missing or null."""
    if not counts:
        return 0
    return int(counts.get(name) or 0)
