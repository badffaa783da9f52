"""The mappings and lists of a config, which remember the file and line that each of their items came from."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.evals.parameters import format_path


class Position(NamedTuple):
    """A place in a config, or in a file that it refers to. As text it is `FILE:LINE`."""

    file: Path
    line: int

    def __str__(self) -> str:
        return f"{format_path(self.file)}:{self.line}"


class ConfigDict(dict[str, Any]):
    """A mapping from a config. Every mapping in a config is one of these, at any depth."""

    __slots__ = ("key_positions", "position")

    def __init__(self, position: Position, items: Mapping[str, Any] | None = None) -> None:
        super().__init__(items or {})
        self.position = position
        self.key_positions: dict[str, Position] = {}
        if isinstance(items, ConfigDict):
            self.key_positions.update(items.key_positions)

    def position_of(self, key: str) -> Position:
        """Return where a key was written, or where the mapping starts if that is not known."""
        return self.key_positions.get(key, self.position)

    def put(self, key: str, value: Any, position: Position) -> None:
        self[key] = value
        self.key_positions[key] = position

    def merged_with(self, other: "ConfigDict") -> "ConfigDict":
        """Return the items of both mappings. Those of `other` win."""
        merged = ConfigDict(other.position, self)
        for key, value in other.items():
            merged.put(key, value, other.position_of(key))
        return merged


class ConfigList(list[Any]):
    """A list from a config. Every list in a config is one of these, at any depth."""

    __slots__ = ("item_positions", "position")

    def __init__(self, position: Position) -> None:
        super().__init__()
        self.position = position
        self.item_positions: list[Position] = []

    def add(self, value: Any, position: Position) -> None:
        self.append(value)
        self.item_positions.append(position)

    def with_positions(self) -> list[tuple[Any, Position]]:
        return list(zip(self, self.item_positions, strict=True))


def place_at(value: Any, position: Position) -> Any:
    """Return plain data as config values that all have one position, such as that of a row of a CSV file."""
    if isinstance(value, ConfigDict | ConfigList):
        return value
    if isinstance(value, dict):
        return ConfigDict(position, {key: place_at(item, position) for key, item in value.items()})
    if isinstance(value, list):
        items = ConfigList(position)
        for item in value:
            items.add(place_at(item, position), position)
        return items
    return value


def list_items(value: Any, position: Position) -> list[tuple[Any, Position]]:
    """Return a list's items with their positions. None has no items, and any other value is the only item."""
    if isinstance(value, ConfigList):
        return value.with_positions()
    if value is None:
        return []
    return [(value, position)]


def map_strings(value: Any, change: Callable[[str, Any], Any], position: Position | None = None) -> Any:
    """Return a copy of some data with `change(text, position)` in place of each string. Positions are kept."""
    if isinstance(value, str):
        return change(value, position)
    if isinstance(value, ConfigDict):
        mapping = ConfigDict(value.position, value)
        for key, item in value.items():
            mapping[key] = map_strings(item, change, value.position_of(key))
        return mapping
    if isinstance(value, ConfigList):
        items = ConfigList(value.position)
        for item, item_position in value.with_positions():
            items.add(map_strings(item, change, item_position), item_position)
        return items
    if isinstance(value, dict):
        return {key: map_strings(item, change, position) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, position) for item in value]
    return value
