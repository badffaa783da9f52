"""Calls a config's Python.

It runs in trialkit's own process, so that its model calls are traced, cached and priced like those of any eval. A
config that names another interpreter gets a long-lived process of it for each folder of scripts.
"""

import asyncio
import contextvars
import json
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from trialkit.errors import Halted, OutsideError
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.scripts import python_host
from trialkit.promptfoo.scripts.process import ScriptProcess, read_answer


@dataclass(frozen=True)
class PythonFunction:
    """A function, sync or async, that takes and returns JSON data."""

    file: Path
    name: str
    """A function's name, or `Class.method`."""
    interpreter: str = ""
    """Empty for trialkit's own process."""
    source: str | None = None
    """The code, if it is written in the config. `file` then only names it."""

    async def call(self, *arguments: Any) -> Any:
        request = {"file": str(self.file), "name": self.name, "arguments": arguments}
        if self.source is not None:
            request["source"] = self.source

        if self.interpreter:
            answer = await _answer_in_process(_python_process(self.interpreter, self.file.parent), request)
        else:
            copy = json.loads(stringify(request))  # The function may change its arguments.
            answer = await asyncio.wrap_future(_answer_on_thread(copy))

        # A spent budget or a provider's outage is not the script's fault, and the runner must see it for what it is.
        if isinstance(answer.get("exception"), Halted | OutsideError):
            raise answer["exception"]
        return read_answer(answer)


async def _answer_in_process(process: ScriptProcess, request: dict[str, Any]) -> dict[str, Any]:
    pending = process.submit(request)
    try:
        return await asyncio.wrap_future(pending)
    except asyncio.CancelledError:
        process.abandon(pending)
        raise


def _answer_on_thread(request: dict[str, Any]) -> Future[dict[str, Any]]:
    """Use a daemon thread, since a function that never returns must not keep trialkit from exiting."""
    answer: Future[dict[str, Any]] = Future()
    answer.set_running_or_notify_cancel()

    def run() -> None:
        try:
            answer.set_result(python_host.answer_request(request))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return answer


@cache
def _python_process(interpreter: str, folder: Path) -> ScriptProcess:
    """Folders do not share a process, since they may have modules of the same name."""
    return ScriptProcess([interpreter, python_host.__file__])
