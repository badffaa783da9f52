"""Loads the user's code that the config refers to: plugins, reporters and executors."""

import importlib
import os
from pathlib import Path
from typing import Any

from trialkit.errors import UsageError


class ImportFailed(UsageError):
    """The user's module raised an exception while it was being imported."""


def load_callable(reference: str, root: Path, what: str) -> Any:
    """Load `path/file.py:name`, relative to `root`, or `package.module:name`. Errors call it a `what`."""
    import runpy

    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise UsageError(f'the {what} "{reference}" needs the form FILE.py:NAME or MODULE:NAME')
    if source.endswith(".py") and not os.path.isfile(root / source):  # noqa: PTH113 (Path's raises for a long name)
        raise UsageError(f"the {what} {reference} does not load: there is no file {root / source}")
    try:
        if source.endswith(".py"):
            namespace = runpy.run_path(str(root / source))
        else:
            namespace = vars(importlib.import_module(source))
    except (Exception, SystemExit) as error:
        raise ImportFailed(f"the {what} {reference} does not load: {type(error).__name__}: {error}") from error
    if not callable(namespace.get(name)):
        raise UsageError(f'the {what} {reference} does not load: {source} has no function or class "{name}"')
    return namespace[name]
