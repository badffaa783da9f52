"""Checks that a `tk.cached` entry was recorded with the objects and the code that its function has now."""

import dataclasses
import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from trialkit.models.cached_functions.dependencies import Description, globals_read_by, held_by
from trialkit.tracing.host import Host
from trialkit.values.jsonable import digest, to_jsonable
from trialkit.values.record import Record


class Fingerprint(Record):
    """Digests of what a function's result may depend on, and its key leaves out."""

    objects: str = ""
    """Of the objects that it closes over or is bound to."""
    code: str = ""
    """Of the globals that it reads, and the project's code that it can be seen to call."""


class _Held(NamedTuple):
    value: object
    digest: str
    opaque: list[object]


class _FirstSeen:
    """What a run's functions had at their first calls. Later, a client's own counters would make it look different."""

    def __init__(self) -> None:
        self.objects: dict[tuple[str, str], _Held] = {}
        self.code: dict[object, str] = {}


_runs: WeakKeyDictionary[Host, _FirstSeen] = WeakKeyDictionary()
_lock = threading.RLock()


class Fingerprinter:
    """Takes the fingerprint of one decorated function."""

    def __init__(self, function: Callable[..., Any], name: str, has_key: bool) -> None:
        self._function = function
        self._name = name
        self._has_key = has_key
        self._accepted: dict[str, tuple[_Held, object]] = {}
        """By variable: the run's first object, and this function's own, which has been found to be like it."""

    def take(self, host: Host, key: dict[str, Any], arguments: Sequence[object]) -> Fingerprint:
        """Raises TypeError if the same key has already stood for a different object in this run."""
        held = held_by(self._function)
        objects = {name: value for name, value in held.items() if name not in key.get("closure", ())}
        function_id = digest([key["function"], key["source"], key.get("closure")])
        values = [*held.values(), *arguments]
        with _lock:
            seen = _runs.setdefault(host, _FirstSeen())
            code = self._code_digest(seen, key, objects, values)
            if self._has_key:
                return Fingerprint(code=code)
            objects |= _private_attributes(values)
            digests = {name: self._object_digest(seen, function_id, name, value) for name, value in objects.items()}
        # As JSON, two dataclasses with the same fields look alike.
        classes = sorted(type(value).__qualname__ for value in values if _is_record(value))
        return Fingerprint(digest([digests, classes]) if digests or classes else "", code)

    def _object_digest(self, seen: _FirstSeen, function_id: str, name: str, value: object) -> str:
        if (function_id, name) not in seen.objects:
            seen.objects[function_id, name] = _described(value)
        first = seen.objects[function_id, name]

        like, accepted = self._accepted.get(name, (None, None))
        if value is first.value or (like is first and value is accepted):
            return first.digest
        if not _are_alike(first, _described(value)):
            raise TypeError(
                f'tk.cached cannot make a key for {self._name}: "{name}" has held two different objects in this run, '
                f"and a {type(value).__name__} is not JSON data, so they would share results. "
                "Say what counts: key=lambda ...: [a, b]"
            )
        self._accepted[name] = (first, value)
        return first.digest

    def _code_digest(
        self, seen: _FirstSeen, key: dict[str, Any], objects: dict[str, Any], values: Sequence[object]
    ) -> str:
        classes = tuple(dict.fromkeys(map(type, values)))
        identity = (key["function"], key["source"], classes)
        if identity not in seen.code:
            inner = inspect.unwrap(self._function)
            inner = getattr(inner, "__func__", inner)
            read = globals_read_by(inner) if inspect.isfunction(inner) else {}
            functions = [value for value in objects.values() if inspect.isroutine(value)]
            seen.code[identity] = Description(with_code=True).digest([read, classes, functions])
        return seen.code[identity]


def code_digest_of(host: Host, name: str, function: Callable[..., Any]) -> str:
    """A digest of a function's source, globals and helpers, as they were when the run first asked under `name`."""
    with _lock:
        seen = _runs.setdefault(host, _FirstSeen())
        if name not in seen.code:
            seen.code[name] = Description(with_code=True).digest(function)
        return seen.code[name]


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) or hasattr(type(value), "model_dump")


def _private_attributes(values: Sequence[object]) -> dict[str, Any]:
    """Those of pydantic models, which are JSON data but leave these out of it."""
    found = {}
    for value in values:
        if _is_record(value) and (private := getattr(value, "__pydantic_private__", None)):
            found[f"the private attributes of {type(value).__name__} {digest(to_jsonable(value))}"] = private
    return found


def _described(value: object) -> _Held:
    description = Description()
    return _Held(value, description.digest(value), description.opaque)


def _are_alike(first: _Held, second: _Held) -> bool:
    """Parts whose state cannot be read are alike only if they are the very same objects."""
    return first.digest == second.digest and all(map(operator.is_, first.opaque, second.opaque))
