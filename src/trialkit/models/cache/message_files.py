"""Keeps the messages of long requests in files that cache entries share, so that each is on disk once.

A file is named by the hash of its content, and never changes. It holds either one value, such as a message, or a
*group*: the names of some consecutive files. An entry lists a conversation as a few groups and its latest messages, so
its size hardly grows with the conversation.

Where a group ends depends only on the names in it. So the same messages give the same files on any machine and in any
order of calls, even if the app drops or rewrites the start of its history.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from trialkit.disk.files import write_atomically
from trialkit.records.packed_spans import is_message_list
from trialkit.values.jsonable import canonical_json
from trialkit.values.record import Record
from trialkit.values.text import truncate

MIN_SHARED_BYTES = 2000
"""A field of a request with less JSON than this stays in its entry."""
MIN_CONVERSATION_LENGTH = 3
"""A request stays whole in its entry unless it has a large list of at least this many messages or tools."""

_FOLDER = "messages"
_REQUEST_SECTIONS = ("body", "arguments")  # In the key of a model call, and in that of a `tk.cached` call.
_NAME = re.compile("[0-9a-f]{24}")
_GROUP_ENDINGS = ("0", "1", "2", "3")  # One name in four ends with one of these digits.
_MAX_GROUP_LENGTH = 16
_MAX_REMEMBERED_FILES = 100_000
_PREVIEW_LENGTH = 120


class SharedField(Record):
    """A field of a request whose value is in message files."""

    section: str
    name: str
    files: tuple[str, ...]
    length: int | None = None
    """The number of messages, or None if the field is a single value, such as a long system prompt."""
    last: str = ""
    """The start of the last message, for a person who reviews the entry."""


class MessageFile(Record):
    """The content of one file: a value, or a group of other files."""

    value: Any = None
    group: tuple[str, ...] = ()


class DamagedMessage(ValueError):
    """A message file is missing, or its content does not match its name."""


def split_key(key: Any) -> tuple[Any, tuple[SharedField, ...], dict[str, MessageFile]]:
    """Return a cache key with None in place of its large fields, those fields, and their files by name."""
    files: dict[str, MessageFile] = {}
    fields = []
    for section in _REQUEST_SECTIONS:
        request = key.get(section) if isinstance(key, dict) else None
        if not isinstance(request, dict) or not any(map(_is_long_conversation, request.values())):
            continue
        large = {name: value for name, value in request.items() if _is_large(value)}
        fields += [_share_field(section, name, value, files) for name, value in large.items()]
        key = key | {section: request | dict.fromkeys(large)}
    return key, tuple(fields), files


def _is_long_conversation(value: Any) -> bool:
    return is_message_list(value) and len(value) >= MIN_CONVERSATION_LENGTH and _is_large(value)


def _is_large(value: Any) -> bool:
    return len(msgspec.json.encode(value)) >= MIN_SHARED_BYTES


def _share_field(section: str, name: str, value: Any, files: dict[str, MessageFile]) -> SharedField:
    if not is_message_list(value):
        return SharedField(section, name, (_add_file(MessageFile(value), files),))
    names = [_add_file(MessageFile(message), files) for message in value]
    preview = truncate(msgspec.json.encode(value[-1]).decode(), _PREVIEW_LENGTH)
    return SharedField(section, name, _group(names, files), len(value), preview)


def _group(names: list[str], files: dict[str, MessageFile]) -> tuple[str, ...]:
    """Return a short list of names that stands for `names`. Groups are grouped in turn, until no more can be."""
    groups = []
    ungrouped: list[str] = []
    for name in names:
        ungrouped.append(name)
        ends_group = len(ungrouped) > 1 and name.endswith(_GROUP_ENDINGS)
        if ends_group or len(ungrouped) == _MAX_GROUP_LENGTH:
            groups.append(_add_file(MessageFile(group=tuple(ungrouped)), files))
            ungrouped = []
    if not groups:
        return tuple(ungrouped)
    return (*_group(groups, files), *ungrouped)


def _add_file(file: MessageFile, files: dict[str, MessageFile]) -> str:
    name = _name_of(file)
    files[name] = file
    return name


def _name_of(file: MessageFile) -> str:
    # The parsed content is hashed, so it does not matter if git changes the file's line endings.
    return blake2b(canonical_json(file).encode(), digest_size=12).hexdigest()


class MessageFiles:
    """The message files of one namespace."""

    def __init__(self, namespace_folder: Path) -> None:
        self.folder = namespace_folder / _FOLDER
        self._whole: set[str] = set()
        """The files that were found or written whole. For a group, that includes every file under it."""

    def write(self, files: dict[str, MessageFile]) -> None:
        """Write the files that are missing or damaged. A group must come after its members."""
        for name, file in files.items():
            try:
                self.check([name])
            except DamagedMessage:
                write_atomically(self._path(name), msgspec.json.format(msgspec.json.encode(file), indent=1) + b"\n")
                self._remember(name)

    def check(self, names: Iterable[str]) -> None:
        """Raise `DamagedMessage` unless the files, and all those under them, are whole. Each is read only once."""
        for name in names:
            if name not in self._whole:
                self.check(self._read(name).group)
                self._remember(name)

    def join_key(self, key: Any, fields: Iterable[SharedField]) -> Any:
        """Undo `split_key`. Raises `DamagedMessage`."""
        for field in fields:
            values = self._read_values(field.files)
            value = values[0] if field.length is None else values
            key = key | {field.section: key[field.section] | {field.name: value}}
        return key

    def sizes(self) -> dict[str, int]:
        """Return the size of each file, by its name."""
        paths = (path for path in self.folder.glob("*.json") if _NAME.fullmatch(path.stem))
        return {path.stem: path.stat().st_size for path in paths}

    def mark_used(self, names: Iterable[str], used: set[str]) -> list[str]:
        """Add the files, and all those under them, to `used`. Return the ones that were not there yet."""
        added = []
        for name in names:
            if name in used:
                continue
            used.add(name)
            added.append(name)
            try:
                members = self._read(name).group
            except DamagedMessage:
                continue
            added += self.mark_used(members, used)
        return added

    def delete(self, names: Iterable[str]) -> None:
        self._whole.clear()
        for name in names:
            self._path(name).unlink(missing_ok=True)

    def _read_values(self, names: Iterable[str]) -> list[Any]:
        values = []
        for name in names:
            file = self._read(name)
            values += self._read_values(file.group) if file.group else [file.value]
        return values

    def _read(self, name: str) -> MessageFile:
        problem = DamagedMessage(f"{self.folder.parent.name}/{_FOLDER}/{name}.json is missing or damaged")
        if not _NAME.fullmatch(name):  # A name comes from a file, and must not lead outside the folder.
            raise problem
        try:
            file = msgspec.json.decode(self._path(name).read_bytes(), type=MessageFile)
        except (OSError, ValueError, RecursionError):
            raise problem from None
        if _name_of(file) != name:
            raise problem
        return file

    def _remember(self, name: str) -> None:
        if len(self._whole) >= _MAX_REMEMBERED_FILES:
            self._whole.clear()
        self._whole.add(name)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.json"
