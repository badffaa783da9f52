"""Loads what the config names: plugins, reporters and executors."""

import importlib
from pathlib import Path
from typing import Any

from trialkit.errors import UsageError


def load_named(reference: str, root: Path, what: str) -> Any:
    """`path/file.py:name`, relative to the project's root, or `package.module:name`."""
    import runpy

    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise UsageError(f'the {what} "{reference}" needs the form FILE.py:NAME or MODULE:NAME')
    try:
        names = runpy.run_path(str(root / place)) if place.endswith(".py") else vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:
        raise UsageError(f"the {what} {reference} does not load: {type(error).__name__}: {error}") from error
    if not callable(names.get(name)):
        raise UsageError(f'the {what} {reference} does not load: {place} has no function or class "{name}"')
    return names[name]
