"""Reading a folder in which each file is one case."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialkit.datasets.files import FORMATS, open_text, report_read_errors, resolve_codec
from trialkit.datasets.limits import MIB
from trialkit.datasets.source import CaseSource, LocatedRows
from trialkit.errors import UsageError

MAX_FILE_BYTES = 100 * MIB

_IGNORED_NAMES = {"__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"}

_DATA_EXTENSIONS = {".pdf", ".docx", ".xlsx", ".pptx", ".zip", ".gz", ".parquet", ".npy", ".bin", ".sqlite", ".db"}
_IMAGE_EXTENSIONS = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".avif"}
_MEDIA_EXTENSIONS = {".wav", ".mp3", ".m4a", ".flac", ".ogg", ".opus", ".mp4", ".mov", ".webm"}
_BINARY_EXTENSIONS = _DATA_EXTENSIONS | _IMAGE_EXTENSIONS | _MEDIA_EXTENSIONS


def read_folder(folder: Path, source: CaseSource) -> LocatedRows:
    """Yield a row for each file under the folder, in the order of their relative paths."""
    # An unknown encoding is reported once, for the folder, even if it has no text files.
    resolve_codec(source)
    with report_read_errors(source.name):
        relative_paths = sorted(path.relative_to(folder).as_posix() for path in _walk_files(folder, ancestors=()))
    for relative_path in relative_paths:
        file_source = CaseSource(source.origin / relative_path, encoding=source.encoding)
        yield file_source.name, _read_file(folder / relative_path, relative_path, file_source)


def _walk_files(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files under a folder. Symbolic links are followed, except for one that leads back to an ancestor."""
    resolved = folder.resolve()
    if resolved in ancestors:
        return
    for entry in folder.iterdir():
        if _is_ignored(entry.name):
            continue
        if entry.is_dir():
            yield from _walk_files(entry, (*ancestors, resolved))
        elif entry.is_file() or not entry.exists():
            # A broken link is a case that has gone missing. It is included, so that reading it reports the error.
            yield entry


def _is_ignored(name: str) -> bool:
    """Return whether a file is hidden, or was left behind by an editor or an operating system."""
    return name.startswith((".", "~$")) or name.endswith("~") or name in _IGNORED_NAMES


def _read_file(path: Path, relative_path: str, source: CaseSource) -> dict[str, Any]:
    """Return a file as a row. A JSON or YAML object gives its own fields, and other files give `data` or `text`."""
    with report_read_errors(source.name):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{source.name}: is over {MAX_FILE_BYTES // MIB} MiB. List such files' paths in a table.")
        if path.suffix.lower() in _BINARY_EXTENSIONS:
            return {"id": relative_path, "name": path.name, "data": path.read_bytes()}

    with open_text(path, source) as file:
        # Git changes line endings from one machine to the next, and the case's digest must not change with them.
        text = file.read().replace("\r\n", "\n")
    document = _parse_document(text, path, source.name)
    if not isinstance(document, dict):
        return {"id": relative_path, "name": path.name, "text": text}
    if document.keys() & {"id", "ID", "Id"}:
        return document
    return {"id": relative_path} | document


def _parse_document(text: str, path: Path, name: str) -> Any:
    """Return the data in a file that holds a single JSON or YAML document, and None for any other file."""
    file_format = FORMATS.get(path.suffix.lower())
    if file_format == "json":
        from trialkit.datasets.json_files import parse_json

        return parse_json(text, name)
    if file_format == "yaml":
        from trialkit.datasets.yaml_files import parse_yaml

        documents = parse_yaml(text, name)
        if len(documents) == 1:
            return documents[0].data
    return None
