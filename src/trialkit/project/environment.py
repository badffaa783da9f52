"""The environment that a project's evals run in."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from trialkit.errors import UsageError


@contextmanager
def project_environment(root: Path, files: list[str], variables: Mapping[str, str]) -> Iterator[None]:
    """Put the project on the import path and set its variables, for a while.

    `.env` files fill in what is not set, a later file outranking an earlier one; the config's `env` outranks all.
    """
    loaded = {name: value for file in files for name, value in _read(root / file).items()}
    changes = {name: value for name, value in loaded.items() if name not in os.environ} | dict(variables)
    before, path = {name: os.environ.get(name) for name in changes}, sys.path[:]
    if wrong := [name for name, value in changes.items() if not name or "=" in name or "\0" in name + value]:
        raise UsageError(f'the variable {wrong[0]!r} cannot be set: it holds a NUL, or its name is empty or has "="')
    os.environ.update(changes)
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.path[:] = path
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def _read(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    import logging

    from dotenv import dotenv_values

    def reworded(record: logging.LogRecord) -> bool:
        _warn_once(f"{path}: {record.getMessage().removeprefix('python-dotenv ')}, so it is left out. Write NAME=VALUE")
        return False

    (logger := logging.getLogger("dotenv.main")).addFilter(reworded)
    try:
        values = dotenv_values(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    finally:
        logger.removeFilter(reworded)
    return {name: value for name, value in values.items() if value is not None}


@cache
def _warn_once(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
