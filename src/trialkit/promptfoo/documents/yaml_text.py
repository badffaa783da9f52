"""Parses YAML and JSON as promptfoo's parser does: by YAML 1.2's core schema, so `no` and `1:30` are text.

libyaml only splits the text into events. This module builds the data, so no tag can construct a Python object.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
)

from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.sizes import RepeatCounter, check_depth
from trialkit.promptfoo.js_values import to_string
from trialkit.promptfoo.positions import ConfigDict, ConfigList, Position

_CONSTANTS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_PREFIXED_INTEGER = re.compile(r"0o[0-7]{1,99}|0x[0-9a-fA-F]{1,99}")
_SURROGATE_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_MISREAD_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
"""Ordinary text to promptfoo's parser. libyaml refuses these, or takes them for line breaks."""
_PRIVATE_CHARACTERS = range(0x100000, 0x10FFFE)
_TAB_BEFORE_NOTHING = re.compile(r"^\t[ \t]*(?=#|\r?$)", re.MULTILINE)
"""libyaml refuses a tab even at the start of a line that is empty, or only a comment."""


class Document(NamedTuple):
    """The content of a YAML or JSON file."""

    data: Any
    anchor_lines: list[int]


def parse_document(text: str, file: Path) -> Document:
    """Raises DocumentError."""
    stand_ins = _choose_stand_ins(text)
    readable = _TAB_BEFORE_NOTHING.sub("", text.translate(stand_ins) if stand_ins else text)
    try:
        return _DocumentBuilder(readable, file, {new: old for old, new in stand_ins.items()}).build()
    except yaml.MarkedYAMLError as error:
        if "invalid Unicode character escape" in str(error.problem):
            # JSON writes an emoji as two escapes, which libyaml refuses.
            joined = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[1]}"') if pair[1] else pair[0], text)
            if joined != text:
                return parse_document(joined, file)
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DocumentError(Position(file, line), f"this is not valid {_name_format(file)}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = readable.encode()[: error.position].count(b"\n") + 1
        raise DocumentError(Position(file, line), f"this is not valid {_name_format(file)}: {error.reason}") from None


def _choose_stand_ins(text: str) -> dict[int, int]:
    """Map each character that libyaml would misread to one that the text does not use."""
    unused = (code for code in _PRIVATE_CHARACTERS if chr(code) not in text)
    return dict(zip(map(ord, set(_MISREAD_CHARACTER.findall(text))), unused, strict=False))


class _DocumentBuilder:
    """Builds one file's data from its events."""

    def __init__(self, text: str, file: Path, originals: dict[int, int]) -> None:
        """`originals` maps each stand-in in the text to the character that it replaced."""
        self._originals = originals
        self._parser = yaml.CBaseLoader(text)
        self._file = file
        self._anchors: dict[str, Any] = {}
        self._anchor_lines: list[int] = []
        self._repeats = RepeatCounter("aliases")
        self._last_position = Position(file, 1)

    def build(self) -> Document:
        documents: list[Any] = []
        while event := self._parser.get_event():
            if isinstance(event, DocumentStartEvent):
                if documents:
                    raise DocumentError(self._locate(event), 'a second YAML document starts here. Remove the "---"')
                documents.append(self._read_value(self._parser.get_event(), depth=0))
        return Document(documents[0] if documents else None, self._anchor_lines)

    def _read_value(self, event: Any, depth: int) -> Any:
        if isinstance(event, AliasEvent):
            return self._read_alias(event, depth)
        check_depth(depth, self._locate(event))
        if event.tag and not event.tag.startswith(_STANDARD_TAG_PREFIX):
            raise DocumentError(self._locate(event), f'"{event.tag}" is an unknown YAML tag. Put quotes around text')

        value: Any
        if isinstance(event, ScalarEvent):
            value = _read_scalar(event)
            if self._originals and isinstance(value, str):
                value = value.translate(self._originals)
        elif isinstance(event, MappingStartEvent):
            value = self._read_mapping(self._locate(event), depth)
        else:
            value = self._read_list(self._locate(event), depth)

        if event.anchor:
            self._anchors[event.anchor] = value
            self._anchor_lines.append(self._locate(event).line)
        return value

    def _read_alias(self, event: AliasEvent, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise DocumentError(self._locate(event), f'"*{event.anchor}" names no anchor that ends before it')
        value = self._anchors[event.anchor]
        self._repeats.add(value, depth, self._locate(event))
        return value

    def _read_list(self, position: Position, depth: int) -> ConfigList:
        items = ConfigList(position)
        while not isinstance(event := self._parser.get_event(), SequenceEndEvent):
            item_position = self._locate(event)
            items.add(self._read_value(event, depth + 1), item_position)
        return items

    def _read_mapping(self, position: Position, depth: int) -> ConfigDict:
        mapping = ConfigDict(position)
        own_keys = set()
        while not isinstance(event := self._parser.get_event(), MappingEndEvent):
            key_position = self._locate(event)
            key = self._read_value(event, depth + 1)
            if isinstance(key, dict | list):
                raise DocumentError(key_position, 'a value that starts with "{{" needs quotes around it')
            key = to_string(key)
            value = self._read_value(self._parser.get_event(), depth + 1)
            if key == "<<" and not getattr(event, "style", None):
                _merge_into(mapping, value, key_position)
            elif key in own_keys:
                raise DocumentError(key_position, f'"{key}" appears twice in this mapping')
            else:
                own_keys.add(key)
                mapping.put(key, value, key_position)
        return mapping

    def _locate(self, event: Any) -> Position:
        """Values on one line share a position, which saves memory in a large file."""
        line = event.start_mark.line + 1
        if line != self._last_position.line:
            self._last_position = Position(self._file, line)
        return self._last_position


def _merge_into(mapping: ConfigDict, merged: Any, position: Position) -> None:
    for source in merged if isinstance(merged, list) else [merged]:
        if not isinstance(source, ConfigDict):
            raise DocumentError(position, '"<<" takes a mapping, or a list of mappings')
        for key, value in source.items():
            if key not in mapping:
                mapping.put(key, value, source.position_of(key))


def _read_scalar(event: ScalarEvent) -> Any:
    text = event.value
    is_typed_as_text = event.tag == f"{_STANDARD_TAG_PREFIX}str" if event.tag else bool(event.style)
    if is_typed_as_text:
        return text
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _PREFIXED_INTEGER.fullmatch(text):
        return int(text, 0)
    if not _NUMBER.fullmatch(text):
        return text
    number = float(text)
    if abs(number) == float("inf"):
        return text
    if number.is_integer() and abs(number) < 2**63:  # JavaScript does not tell 1.0 from 1.
        return int(text) if text.isdigit() else int(number)
    return number


def _name_format(file: Path) -> str:
    return "JSON" if file.suffix == ".json" else "YAML"
