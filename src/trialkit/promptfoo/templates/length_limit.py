"""Limits the text that a template builds. A short loop that doubles a text would otherwise fill the memory."""

from collections.abc import Iterable
from typing import Any

from trialkit.promptfoo.templates.errors import TemplateError

MAX_CHARACTERS = 100_000_000


def join_within_limit(parts: Iterable[str]) -> str:
    kept = []
    length = 0
    for part in parts:
        kept.append(part)
        length += len(part)
        if length > MAX_CHARACTERS:
            raise _too_long()
    return "".join(kept)


def check_length(value: Any) -> Any:
    """Return the value, unless it is a text or a list that is too long."""
    if isinstance(value, str | list) and len(value) > MAX_CHARACTERS:
        raise _too_long()
    return value


def _too_long() -> TemplateError:
    return TemplateError(f"the template builds more than {MAX_CHARACTERS:,} characters")
