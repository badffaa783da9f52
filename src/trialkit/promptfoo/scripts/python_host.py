"""Loads and calls a config's Python functions.

As a program, it serves the protocol of process.py in an interpreter that may lack trialkit. So it imports only the
standard library, and keeps to syntax that older Pythons know.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import queue
import re
import signal
import sys
import threading
import traceback
from functools import lru_cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARY_FOLDER = re.compile(r"[\\/](site|dist)-packages[\\/]")

_import_lock = threading.RLock()
_import_roots: dict[Path, list[Path]] = {}
"""For each script, its own folder and those that it added to the import path."""


def answer_request(request: dict[str, Any]) -> dict[str, Any]:
    """Call the function that a request names. Return its "value" as plain JSON data, or its "error"."""
    answer = _call_function(request)
    # A function may import while it runs, so this is known only afterwards.
    clash = _find_module_clash(Path(request["file"]), len(sys.modules))
    return {"error": clash} if clash else answer


def _call_function(request: dict[str, Any]) -> dict[str, Any]:
    function: Any = None
    try:
        function = reduce(getattr, request["name"].split("."), _load_module(request))
        value = function(*request["arguments"])
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return {"value": json.loads(json.dumps(value, allow_nan=False))}
    except (Exception, SystemExit) as error:
        # A missing package says nothing about the output, even if the function itself imports it.
        raised = function is not None and not isinstance(error, ImportError)
        return {"error": _describe(error, request["file"]), "raised": raised, "exception": error}


def _load_module(request: dict[str, Any]) -> ModuleType:
    file = Path(request["file"])
    if "source" in request:
        return _run_source(request["source"], file)
    with _import_lock:
        return _import_file(file, file.stat().st_mtime_ns)


@lru_cache(maxsize=None)  # noqa: UP033
def _import_file(file: Path, version: int) -> ModuleType:
    """`version` only tells the cache that the file has changed."""
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    earlier_entries = set(sys.path)
    try:
        return _run_source(file.read_bytes(), file)
    finally:
        added = [Path(entry).resolve() for entry in sys.path if entry not in earlier_entries]
        _import_roots[file] = [*_import_roots.get(file, [file.parent]), *added]


@lru_cache(maxsize=1024)
def _find_module_clash(script: Path, module_count: int) -> str:
    """Describe a module of the script's own that another folder's has hidden, or return "".

    Python imports a name only once, so of two folders that each hold an `app.py`, one gets the other's.
    `module_count` only tells the cache that more has been imported.
    """
    roots = _import_roots.get(script, [])
    own_files = [script]
    hidden = []
    for name, loaded in _list_users_modules():
        paths = [root.joinpath(*name.split(".")) for root in roots]
        candidates = [file for path in paths for file in (path.with_suffix(".py"), path / "__init__.py")]
        existing = [file.resolve() for file in candidates if file.is_file()]
        if loaded in existing:
            own_files.append(loaded)
        elif existing:
            hidden.append((name, existing[0], loaded))

    for name, own, loaded in hidden:
        statement = re.compile(rf"^\s*(from|import)\b.*\b{name.partition('.')[0]}\b".encode(), re.MULTILINE)
        if any(statement.search(file.read_bytes()) for file in own_files):
            return (
                f'{own} and {loaded} both import as "{name}", so {script.name} would get the wrong one. Rename one, '
                "or set PROMPTFOO_PYTHON=python3 to give each folder of scripts a process of its own"
            )
    return ""


def _list_users_modules() -> list[tuple[str, Path]]:
    """Return the name and the file of each imported module that is neither installed nor part of Python."""
    shared_folders = (str(Path(os.__file__).parent), str(Path(__file__).parents[2]))
    modules = []
    for name, module in list(sys.modules.items()):
        # Reading `module.__file__` could make a lazy module load itself.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not file.startswith(shared_folders) and not _LIBRARY_FOLDER.search(file):
            modules.append((name, Path(file).resolve()))
    return modules


def _run_source(source: str | bytes, file: Path) -> ModuleType:
    # Dataclasses look a class's module up by name. This name cannot hide a module that something else imports.
    module = ModuleType(f"promptfoo_script_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))
    return module


def _describe(error: BaseException, file: str) -> str:
    message = f"{type(error).__name__}: {error}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    if lines and file.endswith(".py"):
        message += f" ({Path(file).name}:{lines[-1]})"
    return message


def _serve(marker: str) -> None:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=[requests], daemon=True).start()
    output = sys.stdout

    def send(answer: dict[str, Any]) -> None:
        print(marker + json.dumps(answer), file=output, flush=True)

    while True:
        request = json.loads(requests.get())
        send({"id": request["id"], "started": True})
        answer = answer_request(request)
        answer.pop("exception", None)
        send({"id": request["id"], **answer})


def _read_requests(requests: queue.SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        requests.put(line)
    # trialkit has ended, and the main thread may be busy. Whatever the scripts have started ends too.
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    sys.path.remove(str(Path(__file__).resolve().parent))  # trialkit's modules must not hide the user's.
    _serve(marker=sys.argv[1])
