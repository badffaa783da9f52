"""What passes between a run and its nodes. Each frame is about one worker, or one parcel."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO, Literal, cast

Kind = Literal[
    # To a node
    "parcel",  # A project, for the workers that name it.
    "open",  # Start a worker, with the parcel whose number is the data.
    "kill",
    # Either way
    "lines",
    # From a node
    "stderr",
    "leaks",  # The files of head's that base has loaded.
    "died",
    "broken",  # No worker can run, for this reason.
    # From the driver
    "ready",  # Its number is the cluster's CPUs.
    "touch",  # The worker's node still answers.
    "lost",
]
Frame = tuple[Kind, int, bytes]

_HEAD = struct.Struct("8sQQ")


def write(stream: IO[bytes], frames: Iterable[Frame]) -> None:
    for kind, number, data in frames:
        stream.write(_HEAD.pack(kind.encode(), number, len(data)))
        stream.write(data)
    stream.flush()


def read(stream: IO[bytes]) -> Iterator[Frame]:
    """Until the other end is closed."""
    while len(head := stream.read(_HEAD.size)) == _HEAD.size:
        kind, number, size = _HEAD.unpack(head)
        if len(data := stream.read(size)) == size:
            yield cast(Kind, kind.rstrip(b"\0").decode()), number, data
