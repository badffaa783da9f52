"""Keeps a Python process to base's code, and notes any of head's that it loads all the same.

A copy of this file is the `sitecustomize` of base's processes, and of every Python that those start. So it imports only
the standard library, and reads what it needs from `fence.json` beside it.
"""

# Importing pathlib would slow the start of each process.
# ruff: noqa: PTH110, PTH113, PTH118, PTH119, PTH120, PTH123

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Fence:
    def __init__(
        self, head: str, base: str, first: list[str], spared: list[str], files: list[str], trialkit: str, leaks: str
    ) -> None:
        """`head` and `base` are the two trees, and `spared` the folders in head's that are not its code.

        `files` are head's own, wherever they are: those that it changed, and the copies that an install made.
        """
        self._head, self._base = os.path.join(head, ""), os.path.join(base, "")
        self._first = first
        self._spared = tuple(os.path.join(folder, "") for folder in (*spared, base, trialkit))
        self._files = set(files)
        self._names = {os.path.basename(file) for file in files}
        self._trialkit = trialkit
        self._leaks = leaks

    def erect(self) -> None:
        # Ahead of what is installed, but not of the standard library unless head's were.
        path = [self._at_base(entry) or entry for entry in sys.path]
        at = next((at for at, entry in enumerate(path) if entry.endswith("-packages")), len(path))
        path[at:at] = [*filter(None, map(self._at_base, sys.path)), *self._first]
        sys.path[:] = dict.fromkeys(path)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)
        for module in list(sys.modules.values()):
            self._check(getattr(module, "__dict__", {}).get("__file__"), is_code=True)

    def _at_base(self, path: str) -> str | None:
        """The place in base's tree of a path that is head's."""
        real = os.path.join(os.path.realpath(path), "")
        installed = f"{os.sep}site-packages{os.sep}" in real
        if real.startswith(self._head) and not real.startswith(self._spared) and not installed:
            return os.path.normpath(self._base + real[len(self._head) :])
        return None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Turns aside what an editable install's own finder, or a path added later, would import from head."""
        if name == "trialkit":
            return PathFinder.find_spec(name, [os.path.dirname(self._trialkit)])
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        moved = self._at_base(spec.origin) if spec and spec.origin and spec.has_location else None
        if moved and not os.path.isfile(moved):
            raise ModuleNotFoundError(f"No module named {name!r} at base", name=name)
        return spec_from_file_location(name, moved) if moved else spec

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._check(getattr(arguments[0], "co_filename", None), is_code=True)
        elif event == "open":
            self._check(arguments[0], is_code=False)

    def _check(self, file: Any, is_code: bool) -> None:
        if not isinstance(file, (str, os.PathLike)):
            return
        file = os.fsdecode(file)
        listed = os.path.basename(file) in self._names and os.path.realpath(file) in self._files
        if listed or (is_code and os.path.isfile(file) and self._at_base(file)):
            with open(self._leaks, "ab") as leaks:
                leaks.write(os.fsencode(os.path.realpath(file)) + b"\n")


def _start() -> None:
    here = os.path.dirname(__file__)
    with open(os.path.join(here, "fence.json"), "rb") as plan:
        Fence(**json.load(plan)).erect()
    # The one that this file hides still gets its turn.
    hidden = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if (
        hidden
        and hidden.loader
        and not os.path.exists(os.path.join(os.path.dirname(hidden.origin or ""), "fence.json"))
    ):
        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _start()
