"""`tk.agent`: whatever can hold a conversation, behind one interface."""

import inspect
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from uuid import uuid4

from trialkit.core.errors import UsageError, listing
from trialkit.core.values import fresh
from trialkit.models.wires.shapes import Json


class Session(Protocol):
    """One conversation. `send`, and `close` if there is one, may be sync or async."""

    def send(self, message: str, /) -> Any:
        """The reply: text, a message, or a list of messages."""


@dataclass(frozen=True)
class Agent:
    name: str
    version: str
    runtime: str
    open: Callable[[list[Json]], Any]
    """Starts a session, given a list that will hold the messages before each turn."""

    @property
    def __name__(self) -> str:
        """Its label on an axis of a matrix."""
        return self.name


def agent(
    target: Any,
    *,
    name: str | None = None,
    version: str | None = None,
    runtime: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Agent:
    """Describe an agent for `tk.converse`: a function, a URL, a command, a `tk.model`, or an object with sessions.

    Such an object has `start()`, which gives a session with `send(text)` and `close()`. `headers` go to a URL.
    """
    is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://"))
    if headers and not is_url:
        raise UsageError("headers= is for an agent at a URL")
    if isinstance(target, Agent):
        found = target
    elif isinstance(target, str | os.PathLike | list | tuple):
        found = _at_url(str(target), dict(headers or {})) if is_url else _command(target)
    else:
        found = _in_python(target)
    return Agent(name or found.name, str(version or found.version), runtime or found.runtime, found.open)


def _at_url(url: str, headers: dict[str, str]) -> Agent:
    from trialkit.agents.remote import address, post

    return Agent(address(url), "", "http", _stateless(lambda turn: post(url, headers, turn)))


def _command(given: Any) -> Agent:
    from trialkit.agents.remote import run

    words = shlex.split(given) if isinstance(given, str) else [given] if isinstance(given, os.PathLike) else given
    if not (line := list(map(str, words))):
        raise UsageError("the agent's command is empty")
    return Agent(line[0], "", "command", _stateless(lambda turn: run(line, turn)))


def _in_python(target: Any) -> Agent:
    from trialkit.models.client import Model

    def described(what: str, default: str) -> str:
        value = getattr(target, what, None)
        return str(value) if isinstance(value, str | int | float) else default

    opening: Callable[[list[Json]], Any]
    if isinstance(target, Model):
        opening = _stateless(lambda turn: target.chat(turn["messages"]))
    elif hasattr(target, "send") or hasattr(target, "start"):
        opening = _stateful(target)
    elif callable(target):
        opening = _stateless(_bound(target))
    else:
        raise UsageError(f"an agent is a function, a URL, a command, or has start() or send(); not {target!r:.80}")
    name = described("name", described("__name__", type(target).__name__))
    return Agent(name, described("version", ""), described("runtime", "python"), opening)


def _stateful(target: Any) -> Callable[[list[Json]], Any]:
    """A class is made anew for each conversation. An object that has `send` is its own session, unless it gives one."""

    def session(made: Any, started: Any) -> Any:
        if not hasattr(chosen := started if hasattr(started, "send") else made, "send"):
            raise UsageError(f"the agent's start() gave {started!r:.80}; it must give a session, which has send(text)")
        return chosen

    async def later(made: Any, starting: Any) -> Any:
        return session(made, await starting)

    def opening(_: list[Json]) -> Any:
        made = target() if isinstance(target, type) else target
        started = made.start() if hasattr(made, "start") else None
        return later(made, started) if inspect.isawaitable(started) else session(made, started)

    return opening


class _Stateless:
    """The session of an agent that is told all that it needs at each turn."""

    def __init__(self, answer: Callable[[Json], Any], history: list[Json]) -> None:
        self._answer, self._history, self._id = answer, history, uuid4().hex

    def send(self, message: str) -> Any:
        messages = [*fresh(self._history), {"role": "user", "content": message}]
        return self._answer({"session": self._id, "message": message, "messages": messages})


def _stateless(answer: Callable[[Json], Any]) -> Callable[[list[Json]], Session]:
    return lambda history: _Stateless(answer, history)


def _bound(function: Callable[..., Any]) -> Callable[[Json], Any]:
    """Parameters bind by name. The first one, under any other name, takes the user's text."""
    known = ("message", "messages", "history", "session")
    every = list(inspect.signature(function).parameters.values())
    first = every[0] if every and every[0].kind < inspect.Parameter.KEYWORD_ONLY else None
    named = [
        each for each in every if each is not first and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    keys = [each.name for each in named if each.name in known]
    lead = first and (first.name if first.name in known else "message")
    if lead == "history" and "message" not in keys:
        lead = "messages"
    unknown = [each.name for each in named if each.name not in known and each.default is each.empty]
    if unknown or not {lead, *keys} & {"message", "messages"}:
        problem = f"asks for {listing(unknown)}" if unknown else "has no parameter for the user's message"
        raise UsageError(
            f'the agent "{getattr(function, "__name__", function)}" {problem}; it can take {listing(known)}'
        )

    def answer(turn: Json) -> Any:
        turn = turn | {"history": turn["messages"][:-1]}
        return function(*([turn[lead]] if lead else []), **{key: turn[key] for key in keys})

    return answer
