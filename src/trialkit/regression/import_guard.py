"""Makes a Python process import base's code in place of head's, and logs any of head's files that it still loads.

A copy of this file is the `sitecustomize` of base's processes, and of every Python that those start. So it imports only
the standard library, and reads its arguments from a JSON file beside it.
"""

# Importing pathlib would slow the start of each process.
# ruff: noqa: PTH110, PTH113, PTH118, PTH119, PTH120, PTH123

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False  # Importing typing would slow it too.
if TYPE_CHECKING:
    from typing import Any

ARGUMENTS_FILE = "trialkit_import_guard.json"


class ImportGuard:
    """An import finder that redirects from head's tree to base's, and an audit hook that logs what gets past it."""

    def __init__(
        self,
        head: str,
        base: str,
        source_folders: list[str],
        shared_folders: list[str],
        head_files: list[str],
        trialkit_folder: str,
        leak_log: str,
    ) -> None:
        """`head` and `base` are the two trees, and `source_folders` are base's folders to put on the import path.

        `shared_folders` may be inside head's tree but are not its code, such as a virtual environment. `head_files` are
        those that base must not even open: the files that head changed, and the copies that an install made.
        `leak_log` is the file that lists each of head's files that base loads in spite of the guard.
        """
        self._head = _with_separator(head)
        self._base = _with_separator(base)
        self._source_folders = source_folders
        self._shared_folders = tuple(_with_separator(folder) for folder in (*shared_folders, base, trialkit_folder))
        self._head_files = set(head_files)
        self._head_file_names = {os.path.basename(file) for file in head_files}
        self._trialkit_folder = trialkit_folder
        self._leak_log = leak_log

    def install(self) -> None:
        sys.path[:] = self._redirect_import_path(sys.path)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)
        # A `.pth` file may have imported head's code before this ran.
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            self._log_if_from_head(file, is_code=True)

    def _redirect_import_path(self, original: list[str]) -> list[str]:
        path = []
        base_entries = []
        for entry in original:
            base_entry = self._to_base_path(entry)
            path.append(base_entry or entry)
            if base_entry:
                base_entries.append(base_entry)

        # Base's code comes before installed packages. It comes before the standard library only if head's did.
        first_installed = next((index for index, entry in enumerate(path) if entry.endswith("-packages")), len(path))
        path[first_installed:first_installed] = [*base_entries, *self._source_folders]
        return list(dict.fromkeys(path))

    def _to_base_path(self, path: str) -> str | None:
        """Map a path in head's code to base's tree. Returns None for any other path."""
        real_path = _with_separator(os.path.realpath(path))
        if not real_path.startswith(self._head) or real_path.startswith(self._shared_folders):
            return None
        if f"{os.sep}site-packages{os.sep}" in real_path:
            return None
        return os.path.normpath(self._base + real_path[len(self._head) :])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Redirect what an editable install's own finder, or a path added later, would import from head."""
        if name == "trialkit":  # Both sides use the same trialkit, even if the repository has a copy.
            return PathFinder.find_spec(name, [os.path.dirname(self._trialkit_folder)])
        spec = self._ask_other_finders(name, path, target)
        if spec is None or not spec.origin or not spec.has_location:
            return spec
        base_file = self._to_base_path(spec.origin)
        if base_file is None:
            return spec
        if not os.path.isfile(base_file):
            raise ModuleNotFoundError(f"No module named {name!r} at base", name=name)
        return spec_from_file_location(name, base_file)

    def _ask_other_finders(self, name: str, path: Any, target: Any) -> ModuleSpec | None:
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later_finders:
            if hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return spec
        return None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._log_if_from_head(getattr(arguments[0], "co_filename", None), is_code=True)
        elif event == "open":
            self._log_if_from_head(arguments[0], is_code=False)

    def _log_if_from_head(self, file: Any, is_code: bool) -> None:
        """Log any of head's code that runs. A file that is only opened is logged if it is among `head_files`."""
        if not isinstance(file, (str, os.PathLike)):
            return
        file = os.fsdecode(file)
        # The name is checked first, because this runs for every file that the process opens.
        is_head_file = os.path.basename(file) in self._head_file_names and os.path.realpath(file) in self._head_files
        is_head_code = is_code and os.path.isfile(file) and self._to_base_path(file) is not None
        if is_head_file or is_head_code:
            with open(self._leak_log, "ab") as log:
                log.write(os.fsencode(os.path.realpath(file)) + b"\n")


def _with_separator(folder: str) -> str:
    """End a path with a separator, so that as a prefix `/app/` does not match `/app2/`."""
    return os.path.join(folder, "")


def _run_shadowed_sitecustomize(own_folder: str) -> None:
    """Python imports only the first `sitecustomize` on its path, so run the one that this copy hides."""
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != own_folder])
    if spec is None or spec.loader is None:
        return
    is_another_guard = os.path.exists(os.path.join(os.path.dirname(spec.origin or ""), ARGUMENTS_FILE))
    if not is_another_guard:
        spec.loader.exec_module(module_from_spec(spec))


def _start() -> None:
    own_folder = os.path.dirname(__file__)
    with open(os.path.join(own_folder, ARGUMENTS_FILE), "rb") as file:
        arguments = json.load(file)
    ImportGuard(**arguments).install()
    _run_shadowed_sitecustomize(own_folder)


if __name__ == "sitecustomize":
    _start()
