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
import sys
import threading
import traceback
from functools import lru_cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

_import_lock = threading.RLock()


def answer_request(request: dict[str, Any]) -> dict[str, Any]:
    """Call the function that a request names. Return its "value" as plain JSON data, or its "error"."""
    function: Any = None
    try:
        function = reduce(getattr, request["name"].split("."), _load_module(request))
        value = function(*request["arguments"])
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return {"value": json.loads(json.dumps(value, allow_nan=False))}
    except (Exception, SystemExit) as error:
        return {"error": _describe(error, request["file"]), "raised": function is not None, "exception": error}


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
    return _run_source(file.read_bytes(), file)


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
    os._exit(0)  # trialkit has ended, and the main thread may be busy.


if __name__ == "__main__":
    sys.path.remove(str(Path(__file__).resolve().parent))  # trialkit's modules must not hide the user's.
    _serve(marker=sys.argv[1])
