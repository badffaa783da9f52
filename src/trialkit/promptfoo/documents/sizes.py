"""Limits the data that aliases and `$ref` stand for. Nested ones can make a small file expand exponentially."""

from typing import Any, NamedTuple

from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.positions import Position

MAX_NESTING = 100
MAX_REPEATED_VALUES = 5_000_000
MAX_REPEATED_CHARACTERS = 1_000_000_000


class _Size(NamedTuple):
    """How large a value would be if everything in it were written out."""

    values: int
    characters: int
    depth: int


class RepeatCounter:
    """Adds up the values that one file uses again, without expanding them."""

    def __init__(self, source: str) -> None:
        """`source` names what repeats them, such as "aliases"."""
        self._source = source
        self._values = 0
        self._characters = 0
        self._measured: dict[int, tuple[Any, _Size]] = {}
        """By id. Each value is kept, so that no other can get its id."""

    def add(self, value: Any, depth: int, position: Position) -> None:
        """Count one more use of a value, `depth` levels down. Raises DocumentError if that passes a limit."""
        size = self._measure(value)
        self._values += size.values
        self._characters += size.characters
        check_depth(depth + size.depth, position)
        if self._values > MAX_REPEATED_VALUES:
            raise DocumentError(position, f"{self._source} repeat more than {MAX_REPEATED_VALUES:,} values")
        if self._characters > MAX_REPEATED_CHARACTERS:
            raise DocumentError(position, f"{self._source} repeat more than {MAX_REPEATED_CHARACTERS:,} characters")

    def _measure(self, value: Any) -> _Size:
        if not isinstance(value, dict | list):
            return _Size(1, len(value) if isinstance(value, str) else 0, 0)
        if id(value) not in self._measured:
            items = value.values() if isinstance(value, dict) else value
            sizes = [self._measure(item) for item in items]
            key_characters = sum(map(len, value)) if isinstance(value, dict) else 0
            size = _Size(
                values=1 + sum(size.values for size in sizes),
                characters=key_characters + sum(size.characters for size in sizes),
                depth=max((1 + size.depth for size in sizes), default=0),
            )
            self._measured[id(value)] = (value, size)
        return self._measured[id(value)][1]


def check_depth(depth: int, position: Position) -> None:
    if depth > MAX_NESTING:
        raise DocumentError(position, f"this is nested more than {MAX_NESTING} levels deep")


def check_nesting(value: Any, position: Position, depth: int = 0) -> None:
    """Raise DocumentError if plain data is nested too deeply."""
    check_depth(depth, position)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            check_nesting(item, position, depth + 1)
