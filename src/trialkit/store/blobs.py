"""Content-addressed storage for attachments and other large values."""

import re
from pathlib import Path

from trialkit.disk.files import write_atomically
from trialkit.records.outputs import blob_key


class Blobs:
    """A folder of files compressed with Zstandard. A blob's key is the SHA-256 of its content, in hexadecimal."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, key: str) -> Path:
        return self._folder / key[:2] / key[2:]

    def put(self, content: bytes) -> str:
        """Store `content`, unless it is already stored, and return its key."""
        import zstandard

        key = blob_key(content)
        path = self.path(key)
        if not path.exists():
            write_atomically(path, zstandard.compress(content))
        return key

    def get(self, key: str) -> bytes | None:
        """Return a blob's content, or None if it is missing or damaged."""
        import zstandard

        # A key may come from an imported run, and must not lead outside the folder.
        if not re.fullmatch("[0-9a-f]{64}", key):
            return None
        try:
            content = zstandard.decompress(self.path(key).read_bytes())
        except (OSError, zstandard.ZstdError):
            return None
        return content if blob_key(content) == key else None
