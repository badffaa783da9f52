"""The format in which a project, or any tree of files, is sent between machines."""

import os

import msgspec

from trialkit.runner.executor import WorkerSetup
from trialkit.sandbox.tree import FileTree, TreeEntry
from trialkit.values.record import Record


class ProjectArchive(Record):
    """Everything that a node needs to start workers for a project."""

    setup: WorkerSetup
    """The run's setup, with only the import path and the environment variables that are sent."""
    files: bytes
    """An encoded tree. Each name is the file's absolute path on the run's machine, without the leading slash."""


def encode_tree(tree: FileTree) -> bytes:
    # Names are sent as bytes, because a file's name need not be valid UTF-8.
    return msgspec.msgpack.encode({os.fsencode(name): entry for name, entry in tree.items()})


def decode_tree(data: bytes) -> FileTree:
    entries = msgspec.msgpack.decode(data, type=dict[bytes, TreeEntry])
    return {os.fsdecode(name): entry for name, entry in entries.items()}
