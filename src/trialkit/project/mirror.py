"""Translates the paths of the machine that planned a run into paths on a cluster node.

A node unpacks the run's files into one folder, the mirror, under their full original paths: `/work/app.py` becomes
`MIRROR/work/app.py`.
"""

import os

VARIABLE = "TRIALKIT_MIRROR"
"""The environment variable that holds the mirror's path. It is set only on a node."""


def mirrored_path(path: str) -> str:
    """Return the mirror's copy of an absolute path, or the path unchanged if there is no such copy."""
    if not os.path.isabs(path):  # noqa: PTH117
        return path
    copy = os.environ.get(VARIABLE, "") + path
    return copy if os.path.lexists(copy) else path
