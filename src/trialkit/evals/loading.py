"""Loads the evals in a file, with whichever loader is registered for it in `config/eval_loaders.py`."""

from importlib import import_module
from pathlib import Path
from typing import Protocol

from trialkit.config.eval_loaders import find_loader
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.evals.parameters import format_path


class LoadFunction(Protocol):
    """The function that an eval loader provides."""

    def __call__(self, file: Path, /) -> list[Eval]:
        """Return the evals that a file defines, each with its `file` set to this one. Raise UsageError for a bad file.

        This is called again in every worker, on every Ray node, for a resume or a rescore, and in the checkout of a
        `--base` commit. So it must give the same evals each time, and find other files relative to this one.

        A function's digest is how trialkit notices that it changed. A scorer's digest covers its code, the keywords of
        a `functools.partial`, and the strings, numbers and tuples that it closes over. Pass it whatever it needs from
        the file in one of those ways.
        """


def load_evals(file: Path) -> list[Eval]:
    """Load a file afresh, and return its evals."""
    loader = find_loader(file.name)
    if loader is None:
        raise UsageError(f"{format_path(file)} is not a kind of file that can define evals")
    module_name, _, function_name = loader.function.partition(":")
    load: LoadFunction = getattr(import_module(module_name), function_name)
    return load(file)
