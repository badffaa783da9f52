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
    """Put the project on the import path and set its environment variables, until the block ends.

    `files` are `.env` files. They set only variables that are not set yet, and a later file overrides an earlier one.
    `variables` is the config's `env`, which overrides everything.
    """
    from_files: dict[str, str] = {}
    for file in files:
        from_files.update(_read_env_file(root / file))
    changes = {name: value for name, value in from_files.items() if name not in os.environ}
    changes.update(variables)
    for name, value in changes.items():
        if not name or "=" in name or "\0" in name + value:
            raise UsageError(f'the variable {name!r} cannot be set: it holds a NUL, or its name is empty or has "="')

    original_values = {name: os.environ.get(name) for name in changes}
    original_path = list(sys.path)
    os.environ.update(changes)
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.path[:] = original_path
        for name, original in original_values.items():
            if original is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = original


def _read_env_file(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    import logging

    from dotenv import dotenv_values

    def replace_warning(record: logging.LogRecord) -> bool:
        """python-dotenv logs a line that it cannot parse without naming the file. Print our own warning instead."""
        problem = record.getMessage().removeprefix("python-dotenv ")
        _warn_once(f"{path}: {problem}, so it is left out. Write NAME=VALUE")
        return False

    logger = logging.getLogger("dotenv.main")
    logger.addFilter(replace_warning)
    try:
        values = dotenv_values(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    finally:
        logger.removeFilter(replace_warning)
    return {name: value for name, value in values.items() if value is not None}


@cache
def _warn_once(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
