"""The files that a task is made of."""

import posixpath
import re
import tomllib
from collections.abc import Iterable
from os import fsdecode
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from trialkit.core.errors import UsageError, suggestion
from trialkit.sandbox.files import tree_digest
from trialkit.sandbox.root import read_folder
from trialkit.sandbox.tree import MB, Snapshot, Tree
from trialkit.tasks.task import Source

T = TypeVar("T", bound=msgspec.Struct)

MOST_MB = 2048
_LONGEST_TEXT = MB
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->[ \t]*|#.*canary.*)(?:\n|\Z))+", re.IGNORECASE)


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise UsageError(f"{path} is missing, or is not a file")
        if path.stat().st_size > _LONGEST_TEXT:
            raise UsageError(f"{path} is over 1 MB: put long material in the workspace")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8")
    return text


def read_instruction(path: Path) -> str:
    """Canary lines mark a benchmark's files, and are not for the agent."""
    if text := _CANARY.sub("", read_text(path)).strip():
        return text
    raise UsageError(f"{path} is empty: write what the agent must do")


def read_toml(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), kind)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        unknown = re.search(r"unknown field `(.*?)`$", str(error))
        hint = suggestion(unknown[1], kind.__struct_encode_fields__) if unknown else ""
        raise UsageError(f"{path}: {str(error).replace('`$.', '`')}{hint and '.' + hint}") from None


def source(path: Path, exclude: Iterable[str]) -> Source:
    found = Source(str(path), "", tuple(exclude))
    try:
        tree = content(found)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    for name, entry in tree.items():
        target = entry.kind == "link" and posixpath.join(posixpath.dirname(name), fsdecode(entry.data))
        if target and posixpath.normpath(target).split("/")[0] == "..":
            raise UsageError(f"{path / name} is a link that leaves {path}, so a sandbox would lack it: copy it there")
    return replace(found, digest=tree_digest(tree))


def content(source: Source) -> Tree:
    """Shell scripts come ready to run, though Windows saved them: bash would fail on each line, and give a false 0."""
    tree = read_folder(source.path, Snapshot(MOST_MB, source.exclude))
    for name, entry in tree.items():
        if name in ("test.sh", "solve.sh", "setup.sh") and entry.kind == "file":
            data = entry.data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            tree[name] = replace(entry, data=data, mode=0o755)
    return tree
