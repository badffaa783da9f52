"""Protects the pipes of a child process that talks to its parent over standard input and output."""

import os
from typing import IO


def take_over_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move standard input and output to private file descriptors, and return those as files.

    From then on, other code and its subprocesses cannot corrupt the messages: they read an empty input, and what they
    print goes to standard error.
    """
    incoming = os.fdopen(os.dup(0), "rb")
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing
