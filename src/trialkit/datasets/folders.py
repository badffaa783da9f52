"""A folder in which each file is a case."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialkit.core.errors import UsageError
from trialkit.datasets.files import FORMATS, codec_of, open_text, readable
from trialkit.datasets.source import CaseSource, Rows

MAX_FILE_BYTES = 100 * 2**20

_LITTER = {"__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"}
_BINARY = {".pdf", ".docx", ".xlsx", ".pptx", ".zip", ".gz", ".parquet", ".npy", ".bin", ".sqlite", ".db"}
_BINARY |= {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".avif"}
_BINARY |= {".wav", ".mp3", ".m4a", ".flac", ".ogg", ".opus", ".mp4", ".mov", ".webm"}


def read_folder(folder: Path, source: CaseSource) -> Rows:
    codec_of(source)
    with readable(source.name):
        paths = sorted((path.relative_to(folder).as_posix(), path) for path in _files(folder, ()))
    for relative, path in paths:
        file = CaseSource(source.origin / relative, encoding=source.encoding)
        yield file.name, _record(path, relative, file)


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        if entry.name.startswith((".", "~$")) or entry.name.endswith("~") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            yield from _files(entry, (*above, real))
        elif entry.is_file() or not entry.exists():  # A broken link is a lost case, to be reported.
            yield entry


def _record(path: Path, relative: str, file: CaseSource) -> dict[str, Any]:
    about = {"id": relative, "name": path.name}
    with readable(file.name):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{file.name}: is over {MAX_FILE_BYTES >> 20} MiB. List such files' paths in a table.")
        if path.suffix.lower() in _BINARY:
            return about | {"data": path.read_bytes()}
    with open_text(path, file) as opened:
        # Git changes line endings from one machine to the next, and the digest must not follow.
        text = opened.read().replace("\r\n", "\n")
    document = _document(text, path, file.name)
    if not isinstance(document, dict):
        return about | {"text": text}
    return document if document.keys() & {"id", "ID", "Id"} else {"id": relative} | document


def _document(text: str, path: Path, name: str) -> Any:
    kind = FORMATS.get(path.suffix.lower())
    if kind == "json":
        from trialkit.datasets.json_files import parse_json

        return parse_json(text, name)
    if kind == "yaml":
        from trialkit.datasets.yaml_files import parse_yaml

        documents = parse_yaml(text, name)
        return documents[0][1] if len(documents) == 1 else None
    return None
