"""The messages that pass between a run and the cluster's nodes, and their encoding on a pipe."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO, Literal, NamedTuple, cast

# A kind may be at most 8 bytes long, to fit in the header.
FrameKind = Literal[
    # Sent to a node
    "archive",  # The data is a project archive, for the workers that name its id.
    "start",  # Start a worker. The data is the id of its archive.
    "kill",  # Kill the worker.
    # Sent in both directions
    "lines",  # The data is one or more of the worker's messages, one on each line.
    # Sent by a node
    "stderr",  # The data is what the worker wrote to its standard error.
    "leaks",  # The data lists the head's source files that a `--base` worker has loaded.
    "died",  # The worker has died. The data says how.
    "broken",  # No worker can run. The data says why.
    # Sent by the driver
    "ready",  # The driver has connected. The frame's id is the number of CPUs in the cluster.
    "alive",  # The worker's node still responds.
    "lost",  # The worker's node has stopped responding.
]

FrameTuple = tuple[FrameKind, int, bytes]
"""A frame as it is passed through Ray. Ray pickles it, and a plain tuple can be unpickled without trialkit."""

_HEADER = struct.Struct("8sQQ")  # The kind, the id and the length of the data.


class Frame(NamedTuple):
    """A message about one worker or one archive."""

    kind: FrameKind
    id: int
    """The id of the worker or the archive."""
    data: bytes = b""

    def to_tuple(self) -> FrameTuple:
        return self.kind, self.id, self.data


def write_frames(stream: IO[bytes], frames: Iterable[Frame]) -> None:
    for frame in frames:
        stream.write(_HEADER.pack(frame.kind.encode(), frame.id, len(frame.data)))
        stream.write(frame.data)
    stream.flush()


def read_frames(stream: IO[bytes]) -> Iterator[Frame]:
    """Yield frames until the other end closes the stream. An incomplete last frame is dropped."""
    while True:
        header = stream.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return
        padded_kind, id, size = _HEADER.unpack(header)
        data = stream.read(size)
        if len(data) < size:
            return
        kind = cast(FrameKind, padded_kind.rstrip(b"\0").decode())
        yield Frame(kind, id, data)
