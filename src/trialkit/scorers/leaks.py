"""The forms in which an output may hold forbidden text, for `contains_none`."""

import base64
import re
from contextlib import suppress
from typing import Any

import msgspec

from trialkit.scorers.reading import iter_leaves, quote
from trialkit.values.jsonable import to_jsonable

# What `to_jsonable` keeps of a value that it cannot copy: a repr such as
# <app.Result object at 0x7f…> or <Response [200]>.
_UNREADABLE = r"<cycle>|<too deep>|<[^\n]{1,300} at 0x[0-9a-fA-F]+>|<Response \[\d{3}[^\]\n]*\]>"


def build_searchable_text(output: Any) -> str:
    """Return all of an output's text, followed by what its JSON escapes, base64 and line wrapping would hide."""
    parts = list(iter_leaves(to_jsonable(output)))
    for part in parts.copy():
        parts += _decode(part)
    for part in parts.copy():
        on_one_line = " ".join(part.split())
        if on_one_line != part:
            parts.append(on_one_line)
    return "\n".join(parts)


def _decode(text: str) -> list[str]:
    """Return the texts that `text` holds as JSON with escapes or as base64. The list is empty if it is neither."""
    if "\\" in text:
        with suppress(ValueError, RecursionError):
            return list(iter_leaves(to_jsonable(msgspec.json.decode(text))))
    with suppress(ValueError):
        return [base64.b64decode(text, validate=True).decode()]  # Bytes are stored as base64.
    return []


def refuse_unreadable(output: Any) -> None:
    """Raise ValueError if part of the output is an object whose content could not be searched."""
    for part in iter_leaves(to_jsonable(output)):
        if re.fullmatch(_UNREADABLE, part):
            raise ValueError(
                f"contains_none cannot look inside {quote(part)}; give it text, a dict, a dataclass or a pydantic model"
            )
