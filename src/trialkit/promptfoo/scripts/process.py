"""A long-lived interpreter in a child process, which calls functions on request.

A request is one line of JSON on the child's standard input. The child answers with `{"id": N, "started": true}`, and
later with a "value" or an "error". "raised" is true if the error came from the function, and not from loading it.
Users' code may print anything, so each answer follows a random marker.
"""

import atexit
import itertools
import json
import os
import queue
import secrets
import subprocess
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from trialkit.promptfoo.js_values import stringify
from trialkit.system.environment import copy_environment
from trialkit.system.processes import OWN_PROCESS_GROUP, kill_process_tree

_LAST_LINES_KEPT = 10


class ScriptError(Exception):
    """A config's JavaScript or Python could not be run, or did not return a value."""


class ScriptRaised(ScriptError):
    """The function was found and called, and it raised an error."""


@dataclass
class _Request:
    line: bytes
    answer: Future[dict[str, Any]] = field(default_factory=Future)
    started: bool = False
    abandoned: bool = False


class ScriptProcess:
    """Starts the interpreter when it is first needed, and again if it has died. Any thread may use it."""

    def __init__(self, command: list[str], requirement: str = "") -> None:
        """`requirement` is a sentence about the version that is needed, for when the interpreter cannot start."""
        self._command = command
        self._requirement = requirement
        self._marker = secrets.token_hex(16)
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._requests: dict[int, _Request] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        atexit.register(self.stop)

    def submit(self, fields: dict[str, Any]) -> Future[dict[str, Any]]:
        """Send a request. Give its answer to `read_answer`."""
        request_id = next(self._ids)
        # A lone surrogate is not valid in UTF-8, and this way it becomes a JSON escape.
        line = stringify({"id": request_id, **fields}).encode(errors="backslashreplace") + b"\n"
        request = _Request(line)
        request.answer.set_running_or_notify_cancel()  # A caller that gives up must not cancel it under the reader.
        with self._lock:
            if self._child is None:
                self._start()
            self._requests[request_id] = request
            self._unsent.put(line)
        return request.answer

    def abandon(self, answer: Future[dict[str, Any]]) -> None:
        """Restart the interpreter when it is busy with this request, so that one which never ends blocks no others."""
        with self._lock:
            for request in self._requests.values():
                if request.answer is answer:
                    request.abandoned = True
                    self._kill_if_abandoned(request)

    def _kill_if_abandoned(self, request: _Request) -> None:
        if request.abandoned and request.started and self._child is not None:
            kill_process_tree(self._child.pid)

    def stop(self) -> None:
        """End the interpreter. The requests that it has not answered fail."""
        with self._lock:
            child = self._child
            self._fail(list(self._requests), "trialkit stopped before the script ended")
        if child is not None:
            kill_process_tree(child.pid)

    def _start(self) -> None:
        self._child = subprocess.Popen(
            [*self._command, self._marker, str(os.getpid())],
            env=copy_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **OWN_PROCESS_GROUP,
        )
        self._unsent = queue.SimpleQueue()
        threading.Thread(target=_write_lines, args=[self._child, self._unsent], daemon=True).start()
        threading.Thread(target=self._read_answers, args=[self._child], daemon=True).start()
        threading.Thread(target=_kill_children_at_exit, args=[self._child], daemon=True).start()

    def _read_answers(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdout
        last_lines: deque[str] = deque(maxlen=_LAST_LINES_KEPT)
        with child.stdout:
            for line in child.stdout:
                printed, marker, answer = line.decode(errors="replace").partition(self._marker)
                if printed.strip():
                    last_lines.append(printed.rstrip())
                if marker:
                    # An answer is unreadable only if the child died while it was writing.
                    with suppress(ValueError):
                        self._receive(json.loads(answer))
        heading = f"{self._command[0]} ended with status {child.wait()} before the script returned"
        self._recover("\n".join([heading, *last_lines]))

    def _receive(self, answer: dict[str, Any]) -> None:
        with self._lock:
            request = self._requests.get(answer["id"])
            if request is None:
                return
            if answer.get("started"):
                request.started = True
                self._kill_if_abandoned(request)
                return
            del self._requests[answer["id"]]
        request.answer.set_result(answer)

    def _recover(self, message: str) -> None:
        """Fail the requests that the dead interpreter had begun, and give the others to a new one."""
        with self._lock:
            self._child = None
            self._unsent.put(None)
            begun = [request_id for request_id, request in self._requests.items() if request.started]
            # If none had begun, the interpreter may be unable to start, and trying again would never end.
            if not begun:
                self._fail(list(self._requests), f"{self._requirement} {message}".lstrip())
            self._fail(begun, message)
            if self._requests:
                self._start()
            for request in self._requests.values():
                self._unsent.put(request.line)

    def _fail(self, request_ids: list[int], message: str) -> None:
        for request_id in request_ids:
            self._requests.pop(request_id).answer.set_result({"error": message})


def read_answer(answer: dict[str, Any]) -> Any:
    """Return the value of an answer, or raise its error. What the script printed is printed again, in this trial."""
    if answer.get("printed"):
        print(answer["printed"], end="")
    if answer.get("raised"):
        raise ScriptRaised(answer["error"])
    if "error" in answer:
        raise ScriptError(answer["error"])
    return answer.get("value")


def _kill_children_at_exit(child: subprocess.Popen[bytes]) -> None:
    """A process that a script started may hold the output open, which would hide that the interpreter has died."""
    child.wait()
    kill_process_tree(child.pid)


def _write_lines(child: subprocess.Popen[bytes], lines: queue.SimpleQueue[bytes | None]) -> None:
    """Write on a thread of its own, since a busy child lets the pipe fill up."""
    assert child.stdin
    with suppress(OSError), child.stdin:
        while (line := lines.get()) is not None:
            child.stdin.write(line)
            if lines.empty():  # One write for a burst of requests saves switches between threads.
                child.stdin.flush()
