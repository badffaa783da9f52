"""Reading the JSON files inside an Inspect `.eval` log, which is a ZIP archive that may use Zstandard compression."""

import zipfile
import zlib
from copy import copy
from typing import IO, Any

from trialkit.formats.bundles.layout import MAX_ITEM_BYTES
from trialkit.values.json_data import try_parse_json

ZIP_ZSTANDARD = 93
"""The number of the compression method in the ZIP specification."""


def read_json_member(archive: zipfile.ZipFile, name: str) -> Any:
    """Return the parsed content of one file in the archive. Raises ValueError if it is too large or damaged."""
    import zstandard

    member = archive.getinfo(name)
    if member.file_size > MAX_ITEM_BYTES:
        raise ValueError(f"{name} is over {MAX_ITEM_BYTES:,} bytes")
    try:
        if member.compress_type == ZIP_ZSTANDARD:
            compressed = open_compressed_bytes(archive, member)
            with zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True) as stream:
                content = stream.read(member.file_size)
        else:
            content = archive.read(member)
    except (zstandard.ZstdError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
        raise ValueError(f"{name} is damaged") from None

    if zlib.crc32(content) != member.CRC:
        raise ValueError(f"{name} is damaged")
    document = try_parse_json(content)
    if document is None:
        raise ValueError(f"{name} is damaged")
    return document


def open_compressed_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open a member without decompressing it, because zipfile supports Zstandard only from Python 3.14.

    zipfile has no public way to do this, so it is told that the member is not compressed. It skips its own checksum
    when the CRC is None, which is undocumented, and so a test guards it.
    """
    disguised: Any = copy(member)
    disguised.compress_type = zipfile.ZIP_STORED
    disguised.file_size = member.compress_size
    disguised.CRC = None
    return archive.open(disguised)
