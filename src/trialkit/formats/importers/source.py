"""The file or folder that is being imported, and the ways in which an importer can look inside it."""

import codecs
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from trialkit.datasets.files import guess_format, open_bytes, open_stream, report_read_errors
from trialkit.errors import UsageError
from trialkit.formats.bundles.layout import MAX_ITEM_BYTES
from trialkit.formats.importers.options import TableOptions
from trialkit.values.json_data import try_parse_json

HEAD_BYTES = 64 * 1024
MAX_FIRST_LINE_BYTES = 64 * 1024**2


class ImportSource:
    """A path that the user asked to import.

    Several importers may inspect one source, so each view of its content is computed on first use and then cached.
    A view that does not apply to the source, such as the JSON of a folder, is empty.
    """

    def __init__(self, path: Path, table_options: TableOptions | None = None) -> None:
        self.path = path
        self.table_options = table_options or TableOptions()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file to be read as a stream, with no limit on its size. A `.gz` file is decompressed."""
        with report_read_errors(str(self.path)), open_stream(self.path) as file:
            yield file

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` of the file, without a byte order mark."""
        if self.path.is_dir():
            return b""
        with self.open() as file:
            return file.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)

    @cached_property
    def first_json_line(self) -> dict[str, Any]:
        """The object on the first line that is not blank. It is empty if that line is not a whole JSON object.

        A line of over `MAX_FIRST_LINE_BYTES` is not parsed, since it is more likely a whole document than one record.
        """
        if not self.head.lstrip().startswith(b"{"):
            return {}
        with self.open() as file:
            while line := file.readline(MAX_FIRST_LINE_BYTES):
                line = line.removeprefix(codecs.BOM_UTF8)
                if line.strip():
                    return try_parse_json(line) or {}
        return {}

    def read_json_lines(self) -> Iterator[tuple[int, Any]]:
        """Yield the number and the parsed value of each line that is not blank. One line is in memory at a time."""
        with self.open() as file:
            line_number = 0
            while line := file.readline(MAX_ITEM_BYTES + 1):
                line_number += 1
                if len(line) > MAX_ITEM_BYTES:
                    raise UsageError(f"{self.path}:{line_number}: this line is over {MAX_ITEM_BYTES:,} bytes")
                line = line.removeprefix(codecs.BOM_UTF8)
                if not line.strip():
                    continue
                value = try_parse_json(line)
                if value is None:
                    raise UsageError(
                        f"{self.path}:{line_number}: this line is not a valid JSON record. "
                        "Remove it, or export the file again."
                    )
                yield line_number, value

    @property
    def has_dataset_extension(self) -> bool:
        """Whether this is a file that the dataset readers can open, such as a `.csv` or `.jsonl.gz` file."""
        return guess_format(self.path) is not None and self.path.is_file()

    @property
    def has_json_extension(self) -> bool:
        """Whether this is a `.json` or `.json.gz` file."""
        if self.path.is_dir() or guess_format(self.path) is None:
            return False
        return any(suffix.lower() == ".json" for suffix in self.path.suffixes[-2:])

    @cached_property
    def json_document(self) -> Any:
        """The whole of a `.json` file, parsed in memory. It is None for other files, and for invalid JSON."""
        if not self.has_json_extension:
            return None
        with report_read_errors(str(self.path)), open_bytes(self.path) as file:
            content = file.read(MAX_ITEM_BYTES + 1)
        if len(content) > MAX_ITEM_BYTES:
            raise UsageError(
                f"{self.path} is over {MAX_ITEM_BYTES:,} bytes, the limit for a JSON document. Use .eval or .jsonl."
            )
        return try_parse_json(content.removeprefix(codecs.BOM_UTF8))

    @property
    def json_object(self) -> dict[str, Any]:
        """The same as `json_document` if that is an object, and otherwise empty."""
        if isinstance(self.json_document, dict):
            return self.json_document
        return {}

    def release_json_document(self) -> None:
        """Free the memory of the cached document, for an importer that reads the file in its own way."""
        vars(self).pop("json_document", None)

    @cached_property
    def may_be_zip(self) -> bool:
        """Whether the file starts like a ZIP archive. One that is truncated within its signature counts too."""
        if self.path.is_dir() or self.has_dataset_extension:
            return False
        with report_read_errors(str(self.path)), self.path.open("rb") as file:
            return b"PK".startswith(file.read(2))

    @cached_property
    def zip_member_names(self) -> list[str]:
        """The names of the files in a ZIP archive. It is empty for other files, and for a damaged archive."""
        if not self.may_be_zip:
            return []
        try:
            with report_read_errors(str(self.path)), zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return []
