"""Reads a list or dict that is written as text, as in a CSV cell."""

import warnings
from typing import Any

import msgspec

from trialkit.values.jsonable import to_jsonable

MAX_PYTHON_LITERAL = 1_000_000
"""Characters. Python's parser needs far more memory than the text takes."""


def parse_container(text: str) -> list[Any] | dict[str, Any] | None:
    """The list or dict that `text` spells in JSON, or in Python as pandas writes it. None if it spells neither.

    A tuple or a set is returned as a list.
    """
    text = text.strip()
    if not text.startswith(("[", "{", "(")):
        return None
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        value = _parse_python_literal(text)
    if not isinstance(value, list | tuple | set | dict):
        return None
    container: list[Any] | dict[str, Any] = to_jsonable(value)
    return container


def _parse_python_literal(text: str) -> Any:
    import ast

    if len(text) > MAX_PYTHON_LITERAL:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes, such as "\d".
            value = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    if _has_adjacent_strings(text):
        return None
    return value


def _has_adjacent_strings(source: str) -> bool:
    """NumPy writes an array as `['a' 'b']`, which Python would silently read as `['ab']`."""
    import io
    import tokenize

    previous = None
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == previous == tokenize.STRING:
            return True
        if token.type != tokenize.NL:
            previous = token.type
    return False
