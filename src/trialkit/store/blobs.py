"""Large values and files, compressed, each under the SHA-256 of its content."""

import re
from pathlib import Path

from trialkit.core.disk import write_whole
from trialkit.core.outputs import blob_key


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, key: str) -> Path:
        return self._folder / key[:2] / key[2:]

    def put(self, content: bytes) -> str:
        import zstandard

        key = blob_key(content)
        path = self.path(key)
        if not path.exists():
            write_whole(path, zstandard.compress(content))
        return key

    def get(self, key: str) -> bytes | None:
        """None for a blob that is missing or damaged."""
        import zstandard

        if not re.fullmatch("[0-9a-f]{64}", key):
            return None
        try:
            content = zstandard.decompress(self.path(key).read_bytes())
        except (OSError, zstandard.ZstdError):
            return None
        return content if blob_key(content) == key else None
