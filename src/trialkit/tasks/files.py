"""Read the files that a task is made of: instructions, TOML configuration and source folders."""

import codecs
import posixpath
import re
import tomllib
from collections.abc import Iterable
from os import fsdecode
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError, did_you_mean
from trialkit.sandbox.confined import read_folder
from trialkit.sandbox.tree import MB, FileTree, Snapshot, digest_each_file, tree_digest
from trialkit.tasks.task import SourceFolder
from trialkit.values.jsonable import digest, to_jsonable

T = TypeVar("T", bound=msgspec.Struct)

MAX_FOLDER_MB = 2048
_MAX_TEXT_BYTES = MB
_TASK_SCRIPTS = ("test.sh", "solve.sh", "setup.sh")
# Benchmarks start their files with "canary" comments, so that the files can be recognised in training data.
_LEADING_CANARY_LINES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->[ \t]*|#.*canary.*)(?:\n|\Z))+", re.IGNORECASE)


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 text file of at most 1 MB, or raise UsageError."""
    not_text = f"{path} is not UTF-8 text: save it as UTF-8"
    try:
        if not path.is_file():
            raise UsageError(f"{path} is missing, or is not a file")
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise UsageError(f"{path} is over 1 MB: put long material in the workspace")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(not_text) from None
    if "\0" in text:  # UTF-16 can decode as UTF-8 without an error.
        raise UsageError(not_text)
    return text


def read_instruction(path: Path) -> str:
    """Return an instruction without its canary comments, which are not meant for the agent."""
    instruction = _LEADING_CANARY_LINES.sub("", read_text(path)).strip()
    if not instruction:
        raise UsageError(f"{path} is empty: write what the agent must do")
    return instruction


def digest_text_files(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    """Return the digest of each file's text, by its path from `folder`."""
    return {to_jsonable(file.relative_to(folder)): digest(read_text(file)) for file in files}


def patterns_hiding(paths: Iterable[Path], folder: Path) -> list[str]:
    """Return a gitignore pattern for each of the paths that is inside `folder`. It matches exactly that path."""
    patterns = []
    for path in paths:
        if folder in path.parents:
            escaped = re.sub(r"([][*?\\ ])", r"\\\1", str(path.relative_to(folder)))
            patterns.append(f"/{escaped}")
    return patterns


def read_toml(path: Path, schema: type[T]) -> T:
    """Parse a TOML file into a `schema` record, or raise UsageError."""
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), schema)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        message = str(error).replace("`$.", "`")  # msgspec writes the key `a.b` as `$.a.b`.
        unknown_field = re.search(r"unknown field `(.*?)`$", str(error))
        if unknown_field:
            known_keys = [field.encode_name for field in msgspec.structs.fields(schema)]
            hint = did_you_mean(unknown_field[1], known_keys)
            if hint:
                message += f".{hint}"
        raise UsageError(f"{path}: {message}") from None


def scan_source_folder(path: Path, exclude: Iterable[str]) -> SourceFolder:
    """Check that a folder can be copied into a sandbox, and return its record with the digest of its content."""
    source = SourceFolder(str(path), digest="", exclude=tuple(exclude))
    try:
        tree = read_source_folder(source)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    for name, entry in tree.items():
        if entry.kind != "link":
            continue
        target = posixpath.join(posixpath.dirname(name), fsdecode(entry.data))
        if posixpath.normpath(target).split("/")[0] == "..":
            raise UsageError(f"{path / name} is a link that leaves {path}, so a sandbox would lack it: copy it there")
    return replace(source, digest=tree_digest(tree), file_digests=digest_each_file(tree))


def read_source_folder(source: SourceFolder) -> FileTree:
    """Return a folder's content, with the task's shell scripts made executable and given Unix line endings.

    Otherwise bash would fail on every line of a script that was saved on Windows, and give a false reward of 0.
    """
    tree = read_folder(source.path, Snapshot(MAX_FOLDER_MB, source.exclude))
    for name in _TASK_SCRIPTS:
        entry = tree.get(name)
        if entry is not None and entry.kind == "file":
            script = entry.data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
            tree[name] = replace(entry, content=script, mode=0o755)
    return tree
