"""On a node of a cluster, the files that came with a run lie under one folder, each at the path that it had."""

import os

VARIABLE = "TRIALKIT_MIRROR"


def mirrored_path(path: str) -> str:
    """Where a path of the machine that planned the run is on this one. Anything else comes back as it is."""
    moved = os.environ.get(VARIABLE, "") + path
    return moved if os.path.isabs(path) and os.path.lexists(moved) else path  # noqa: PTH117
