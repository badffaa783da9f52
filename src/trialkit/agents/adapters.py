"""`tk.agent`: adapt a function, a URL, a command, a model or an object to one interface for conversations."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from uuid import uuid4

from trialkit.errors import UsageError, quote_names
from trialkit.system.command_lines import split_command
from trialkit.values.json_data import Json
from trialkit.values.jsonable import copy_jsonable
from trialkit.values.signatures import read_signature

_FUNCTION_PARAMETERS = ("message", "messages", "history", "session")
_PROGRAM_NAMES = ("claude-code", "codex")

_TurnHandler = Callable[[Json], Any]
"""Returns the reply to a turn, which is a dict of `session` (an id), `message` (the new text) and all `messages`."""

_SessionFactory = Callable[[list[Json]], Any]
"""Returns a `Session`, or an awaitable of one. It is given a list that holds the earlier messages at each turn."""


class Session(Protocol):
    """An agent's side of one conversation. It may also have a `close()` method. Both methods can be sync or async."""

    def send(self, message: str, /) -> Any:
        """Return the agent's reply: text, a message, or a list of messages."""


@dataclass(frozen=True)
class Agent:
    """An agent under test: its identity, which traces record, and a way to open sessions with it."""

    name: str
    version: str
    runtime: str
    open: _SessionFactory

    @property
    def __name__(self) -> str:
        """The agent's label when it is a value in an eval's matrix."""
        return self.name


def agent(
    target: Any,
    *,
    name: str | None = None,
    version: str | None = None,
    runtime: str | None = None,
    headers: Mapping[str, str] | None = None,
    model: str | None = None,
) -> Agent:
    """Describe an agent for `tk.converse`: a function, a URL, a command, a `tk.model`, or an object with sessions.

    Such an object has `start()`, which gives a session with `send(text)` and `close()`. `headers` go to a URL.
    `"claude-code"` and `"codex"` are those programs, run in the eval's sandbox on `model` or on their own default.
    """
    is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://"))
    if headers and not is_url:
        raise UsageError("headers= is for an agent at a URL")
    is_program = isinstance(target, str) and target in _PROGRAM_NAMES
    if model is not None and not (is_program and isinstance(model, str)):
        raise UsageError(f'model= takes a name such as "openai/gpt-5.5", for the agents {quote_names(_PROGRAM_NAMES)}')

    if isinstance(target, Agent):
        adapted = target
    elif is_program:
        adapted = _adapt_program(target, model)
    elif is_url:
        adapted = _adapt_url(target, dict(headers or {}))
    elif isinstance(target, str | os.PathLike | list | tuple):
        adapted = _adapt_command(target)
    else:
        adapted = _adapt_python_object(target)
    return Agent(name or adapted.name, str(version or adapted.version), runtime or adapted.runtime, adapted.open)


def _adapt_program(name: str, model: str | None) -> Agent:
    from trialkit.agents.program_sessions import open_program_session

    async def open_session(history: list[Json]) -> Session:
        return await open_program_session(name, model)

    return Agent(name, "", "sandbox", open_session)


def _adapt_url(url: str, headers: dict[str, str]) -> Agent:
    from trialkit.agents.remote import post_turn, redact_url

    return Agent(redact_url(url), "", "http", _stateless_sessions(partial(post_turn, url, headers)))


def _adapt_command(command: Any) -> Agent:
    from trialkit.agents.remote import run_turn_command

    if isinstance(command, str):
        argv = split_command(command)
    elif isinstance(command, os.PathLike):
        argv = [str(command)]
    else:
        argv = [str(word) for word in command]
    if not argv:
        raise UsageError("the agent's command is empty")
    return Agent(argv[0], "", "command", _stateless_sessions(partial(run_turn_command, argv)))


def _adapt_python_object(target: Any) -> Agent:
    from trialkit.models.client import Model

    if isinstance(target, Model):
        open_session = _stateless_sessions(lambda turn: target.chat(turn["messages"]))
    elif hasattr(target, "send") or hasattr(target, "start"):
        open_session = _stateful_sessions(target)
    elif callable(target):
        open_session = _stateless_sessions(_bind_function(target))
    else:
        raise UsageError(f"an agent is a function, a URL, a command, or has start() or send(); not {target!r:.80}")

    default_name = _text_attribute(target, "__name__", type(target).__name__)
    return Agent(
        name=_text_attribute(target, "name", default_name),
        version=_text_attribute(target, "version", ""),
        runtime=_text_attribute(target, "runtime", "python"),
        open=open_session,
    )


def _text_attribute(target: Any, name: str, default: str) -> str:
    value = getattr(target, name, None)
    return str(value) if isinstance(value, str | int | float) else default


def _stateful_sessions(target: Any) -> _SessionFactory:
    """Open sessions with an object that keeps its own history. A class is instantiated for each conversation."""

    def open_session(history: list[Json]) -> Any:
        instance = target() if isinstance(target, type) else target
        started = instance.start() if hasattr(instance, "start") else None
        if inspect.isawaitable(started):
            return _await_session(instance, started)
        return _pick_session(instance, started)

    return open_session


async def _await_session(instance: Any, starting: Awaitable[Any]) -> Any:
    return _pick_session(instance, await starting)


def _pick_session(instance: Any, started: Any) -> Any:
    """Return what `start()` returned if that is a session. Otherwise the object must be its own session."""
    if hasattr(started, "send"):
        return started
    if hasattr(instance, "send"):
        return instance
    raise UsageError(f"the agent's start() gave {started!r:.80}; it must give a session, which has send(text)")


class _StatelessSession:
    """A session with an agent that keeps no history, and so is sent the whole conversation at each turn."""

    def __init__(self, handle_turn: _TurnHandler, history: list[Json]) -> None:
        self._handle_turn = handle_turn
        self._history = history
        self._id = uuid4().hex

    def send(self, message: str) -> Any:
        # The agent gets a copy, so that it cannot change the history of later turns.
        messages = [*copy_jsonable(self._history), {"role": "user", "content": message}]
        return self._handle_turn({"session": self._id, "message": message, "messages": messages})


def _stateless_sessions(handle_turn: _TurnHandler) -> _SessionFactory:
    return lambda history: _StatelessSession(handle_turn, history)


def _bind_function(function: Callable[..., Any]) -> _TurnHandler:
    """Pass a turn's values to the function by name. A first parameter with any other name receives the user's text."""
    parameters = list(read_signature(function).parameters.values())
    first = None
    if parameters and parameters[0].kind < inspect.Parameter.KEYWORD_ONLY:
        first = parameters.pop(0)

    keywords = []
    unknown = []
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            continue
        if parameter.name in _FUNCTION_PARAMETERS:
            keywords.append(parameter.name)
        elif parameter.default is parameter.empty:
            unknown.append(parameter.name)
    positional = [] if first is None else [_value_for_first_parameter(first.name, keywords)]

    problem = None
    if unknown:
        problem = f"asks for {quote_names(unknown)}"
    elif {"message", "messages"}.isdisjoint(positional + keywords):
        problem = "has no parameter for the user's message"
    if problem:
        function_name = getattr(function, "__name__", function)
        raise UsageError(f'the agent "{function_name}" {problem}; it can take {quote_names(_FUNCTION_PARAMETERS)}')

    def handle_turn(turn: Json) -> Any:
        values = turn | {"history": turn["messages"][:-1]}
        args = [values[name] for name in positional]
        kwargs = {name: values[name] for name in keywords}
        return function(*args, **kwargs)

    return handle_turn


def _value_for_first_parameter(name: str, keywords: list[str]) -> str:
    if name not in _FUNCTION_PARAMETERS:
        return "message"
    if name == "history" and "message" not in keywords:
        return "messages"  # With no `message` parameter, the history has to include the user's new message.
    return name
