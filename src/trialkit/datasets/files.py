"""Opening a dataset's file: its format, its compression and its encoding."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, TextIO, cast

from trialkit.core.errors import UsageError
from trialkit.datasets.limits import Unpacked, refuse_if_large
from trialkit.datasets.source import CaseSource

Format = Literal["jsonl", "json", "csv", "tsv", "yaml", "xlsx", "parquet"]

FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
}
_BLOCK = 64 * 1024


def gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _named_format(path: Path) -> Format | None:
    return FORMATS.get((path.with_suffix("") if gzipped(path) else path).suffix.lower())


def format_of(path: Path, name: str) -> Format:
    found = _named_format(path)
    if found is None or (gzipped(path) and found in ("xlsx", "parquet")):
        raise UsageError(
            f"{name}: cannot tell the format from this name. Save it as .jsonl, .json, .csv, .tsv or .yaml "
            "(each may be gzipped), .xlsx or .parquet, or give a function that yields the records."
        )
    return found


def open_bytes(path: Path, name: str = "") -> IO[bytes]:
    """Unpacked, and within the limits of its format."""
    kind, size, name = _named_format(path), path.stat().st_size, name or str(path)
    if not gzipped(path):
        refuse_if_large(kind, size, name)
        return path.open("rb")
    import gzip

    return io.BufferedReader(Unpacked(cast(IO[bytes], gzip.open(path)), size, kind, name), _BLOCK)


def codec_of(source: CaseSource) -> str:
    """The codec to read with. That of UTF-8 drops a byte order mark."""
    try:
        "".encode(source.encoding or "utf-8")
        codec = codecs.lookup(source.encoding or "utf-8").name
    except LookupError:
        raise UsageError(f'{source.name}: "{source.encoding}" is not an encoding. One that is: "cp1252".') from None
    return "utf-8-sig" if codec == "utf-8" else codec


@contextmanager
def open_text(path: Path, source: CaseSource) -> Iterator[TextIO]:
    """The file's text with its line endings as they are. What goes wrong in reading it is a UsageError."""
    codec = codec_of(source)
    with readable(source.name):
        try:
            with open_bytes(path, source.name) as raw, io.TextIOWrapper(raw, codec, newline="") as text:
                yield text
        except UnicodeError:
            raise UsageError(
                f"{source.name}:{_undecodable_line(path, codec)}: this is not {source.encoding or 'UTF-8'} text. "
                'Save the file as UTF-8, or name its encoding: tk.cases(..., encoding="cp1252") for CSV from Excel, '
                'encoding="utf-16" for "Unicode text" or PowerShell.'
            ) from None


@contextmanager
def readable(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _undecodable_line(path: Path, codec: str) -> int:
    """Text is decoded in blocks, so the error itself does not tell the line."""
    decoder, number = codecs.getincrementaldecoder(codec)(), 1
    with open_bytes(path) as raw:
        try:
            for line in raw:
                number += decoder.decode(line).count("\n")
        except UnicodeError:
            pass
    return number
