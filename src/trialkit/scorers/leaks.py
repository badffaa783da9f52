"""The forms in which an output may hold forbidden text, for `contains_none`."""

import base64
import re
from contextlib import suppress
from typing import Any

import msgspec

from trialkit.scorers.reading import leaves, shown
from trialkit.values.jsonable import to_jsonable

# What `to_jsonable` keeps of a value that it cannot copy: a repr such as
# <app.Result object at 0x7f…> or <Response [200]>.
_UNREADABLE = r"<cycle>|<too deep>|<[^\n]{1,300} at 0x[0-9a-fA-F]+>|<Response \[\d{3}[^\]\n]*\]>"


def searchable_text(output: Any) -> str:
    """All of an output's text, followed by what its JSON escapes, base64 and line wrapping would hide."""
    parts = list(leaves(to_jsonable(output)))
    for part in parts.copy():
        parts += _decoded(part)
    unwrapped = [" ".join(part.split()) for part in parts]
    return "\n".join([*parts, *(line for line, part in zip(unwrapped, parts, strict=True) if line != part)])


def _decoded(text: str) -> list[str]:
    if "\\" in text:
        with suppress(ValueError, RecursionError):
            return list(leaves(to_jsonable(msgspec.json.decode(text))))
    with suppress(ValueError):
        return [base64.b64decode(text, validate=True).decode()]  # Bytes are stored as base64.
    return []


def refuse_unreadable(output: Any) -> None:
    """Raise ValueError if part of the output is an object whose content could not be searched."""
    for part in leaves(to_jsonable(output)):
        if re.fullmatch(_UNREADABLE, part):
            raise ValueError(
                f"contains_none cannot look inside {shown(part)}; give it text, a dict, a dataclass or a pydantic model"
            )
