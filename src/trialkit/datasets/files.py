"""Opening a dataset's file, which involves its format, its compression and its encoding."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal, TextIO, cast

from trialkit.datasets.hints import ENCODING_EXAMPLES, OR_GIVE_A_FUNCTION
from trialkit.datasets.limits import LimitedGzipReader, check_size
from trialkit.datasets.source import CaseSource
from trialkit.errors import UsageError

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
BINARY_FORMATS = ("xlsx", "parquet")
_BUFFER_BYTES = 64 * 1024


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def guess_format(path: Path) -> Format | None:
    """Return the format that a file's extension stands for, ignoring a final `.gz`."""
    if is_gzipped(path):
        path = path.with_suffix("")
    return FORMATS.get(path.suffix.lower())


def require_format(path: Path, name: str) -> Format:
    """Return a file's format, or raise UsageError if there is no reader for it."""
    file_format = guess_format(path)
    if file_format is None or (is_gzipped(path) and file_format in BINARY_FORMATS):
        raise UsageError(
            f"{name}: cannot tell the format from this name. Save it as .jsonl, .json, .csv, .tsv or .yaml "
            f"(each may be gzipped), .xlsx or .parquet{OR_GIVE_A_FUNCTION}."
        )
    return file_format


def open_bytes(path: Path, name: str = "") -> IO[bytes]:
    """Open a file, decompressing it if it is gzipped. Raises UsageError if it is too large for its format."""
    return _open_with_limits(path, guess_format(path), name or str(path))


def open_stream(path: Path) -> IO[bytes]:
    """Like `open_bytes`, but for a caller that never holds the whole file, so its format sets no limit."""
    return _open_with_limits(path, None, str(path))


def _open_with_limits(path: Path, file_format: Format | None, name: str) -> IO[bytes]:
    size = path.stat().st_size
    if not is_gzipped(path):
        check_size(file_format, size, name)
        return path.open("rb")
    import gzip

    stream = cast(IO[bytes], gzip.open(path))  # noqa: SIM115
    return io.BufferedReader(LimitedGzipReader(stream, size, file_format, name), _BUFFER_BYTES)


def resolve_codec(source: CaseSource) -> str:
    """Return the name of the codec to read a dataset with. For UTF-8, it is the one that drops a byte order mark."""
    encoding = source.encoding or "utf-8"
    try:
        # `lookup` alone would also accept codecs that are not text encodings, such as "base64".
        "".encode(encoding)
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise UsageError(f'{source.name}: "{encoding}" is not an encoding. Use a name such as "cp1252".') from None
    return "utf-8-sig" if codec == "utf-8" else codec


@contextmanager
def open_text(path: Path, source: CaseSource) -> Iterator[TextIO]:
    """Open a file as text, leaving its line endings as they are. Any error in reading it becomes a UsageError."""
    codec = resolve_codec(source)
    with report_read_errors(source.name):
        try:
            with open_bytes(path, source.name) as raw, io.TextIOWrapper(raw, codec, newline="") as text:
                yield text
        except UnicodeError:
            line_number = _find_undecodable_line(path, codec)
            raise UsageError(
                f"{source.name}:{line_number}: this is not {source.encoding or 'UTF-8'} text. "
                f"Save the file as UTF-8, or name its encoding: {ENCODING_EXAMPLES}."
            ) from None


@contextmanager
def report_read_errors(name: str) -> Iterator[None]:
    """Turn errors from the file system and from gzip into a UsageError that names the file."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{name}: cannot be read: {cause}") from None


def _find_undecodable_line(path: Path, codec: str) -> int:
    """Decode the file again, line by line. Text is normally decoded in blocks, so the error does not give the line."""
    decoder = codecs.getincrementaldecoder(codec)()
    line_number = 1
    with open_bytes(path) as raw, suppress(UnicodeError):
        for line in raw:
            line_number += decoder.decode(line).count("\n")
    return line_number
