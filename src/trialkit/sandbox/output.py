"""Collect a command's output in bounded memory."""


class OutputBuffer:
    """Keeps at most `max_bytes` of output: the start and the end. The middle is dropped."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._head_size = max_bytes // 2
        self._kept = bytearray()
        self.dropped_bytes = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        excess = len(self._kept) - self._max_bytes
        if excess > 0:
            del self._kept[self._head_size : self._head_size + excess]
            self.dropped_bytes += excess

    def text(self) -> str:
        """Return the output as text, with a marker in place of the bytes that were dropped."""
        head = self._kept[: self._head_size]
        tail = self._kept[self._head_size :]
        marker = b""
        if self.dropped_bytes:
            marker = f"\n[… {self.dropped_bytes:,} bytes left out …]\n".encode()
        return (head + marker + tail).decode(errors="replace")
