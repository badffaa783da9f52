"""Checks that a `tk.cached` entry was recorded with the objects and the code that its function has now.

A cache key holds only what is JSON data, such as the arguments. But a result may also depend on a client that the
function closes over, on a global, or on a helper that it calls. The fingerprint has digests of those.
"""

import dataclasses
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from trialkit.models.cached_functions.dependencies import ObjectHasher, find_globals_read, find_held_values
from trialkit.tracing.host import Host
from trialkit.values.jsonable import digest, to_jsonable
from trialkit.values.record import Record


class Fingerprint(Record):
    """Digests of what a function's result may depend on, but its cache key leaves out."""

    objects: str = ""
    """A digest of the objects that it closes over or is bound to."""
    code: str = ""
    """A digest of the globals that it reads, and of the project's code that it can be seen to call."""


class _HashedObject(NamedTuple):
    """An object that a function holds, with the digest of its state."""

    value: object
    digest: str
    opaque_parts: list[object]
    """The parts of it whose state could not be read."""


class _FirstDigests:
    """The digests that a run's functions had at their first calls.

    They are not taken again, because an object changes as it is used: a client may count its requests, for example.
    """

    def __init__(self) -> None:
        self.objects: dict[tuple[str, str], _HashedObject] = {}
        """By the function's id and the variable's name."""
        self.code: dict[object, str] = {}


_first_digests_by_run: WeakKeyDictionary[Host, _FirstDigests] = WeakKeyDictionary()
_lock = threading.RLock()


class Fingerprinter:
    """Takes the fingerprints of one decorated function."""

    def __init__(self, function: Callable[..., Any], name: str, has_key: bool) -> None:
        """With `has_key`, the user's `key=` says which objects count, so only code is fingerprinted."""
        self._function = function
        self._name = name
        self._has_key = has_key
        self._known_alike: dict[str, tuple[_HashedObject, object]] = {}
        """By variable name: the run's first object, and this function's own, which was found to be like it."""

    def take(self, host: Host, key: dict[str, Any], arguments: Sequence[object]) -> Fingerprint:
        """Return the fingerprint for one call, whose cache key is `key`.

        Raises TypeError if the same key has already stood for a different object in this run.
        """
        held = find_held_values(self._function)
        names_in_key = key.get("closure", ())
        objects = {name: value for name, value in held.items() if name not in names_in_key}
        function_id = digest([key["function"], key["source"], key.get("closure")])
        values = [*held.values(), *arguments]

        with _lock:
            first = _first_digests_by_run.setdefault(host, _FirstDigests())
            code_digest = self._digest_code(first, key, objects, values)
            if self._has_key:
                return Fingerprint(code=code_digest)
            objects |= _find_private_attributes(values)
            digests = {name: self._digest_object(first, function_id, name, value) for name, value in objects.items()}

        # As JSON, two dataclasses with the same fields look alike.
        class_names = sorted(type(value).__qualname__ for value in values if _is_dataclass_or_model(value))
        if not digests and not class_names:
            return Fingerprint(code=code_digest)
        return Fingerprint(objects=digest([digests, class_names]), code=code_digest)

    def _digest_object(self, first_digests: _FirstDigests, function_id: str, name: str, value: object) -> str:
        """Return the digest of the first object that this variable held in the run, if `value` is like it."""
        if (function_id, name) not in first_digests.objects:
            first_digests.objects[function_id, name] = _hash_object(value)
        first = first_digests.objects[function_id, name]
        if value is first.value:
            return first.digest

        # A function that is defined anew in each trial holds a new object each time. Each is compared only once.
        compared_with, accepted = self._known_alike.get(name, (None, None))
        if compared_with is first and accepted is value:
            return first.digest
        if not _are_alike(first, _hash_object(value)):
            raise TypeError(
                f'tk.cached cannot make a key for {self._name}: "{name}" has held two different objects in this run, '
                f"and a {type(value).__name__} is not JSON data, so they would share results. "
                "Say what counts: key=lambda ...: [a, b]"
            )
        self._known_alike[name] = (first, value)
        return first.digest

    def _digest_code(
        self, first_digests: _FirstDigests, key: dict[str, Any], objects: dict[str, Any], values: Sequence[object]
    ) -> str:
        """Return a digest of the function's globals, the classes of its values, and the functions that it holds."""
        distinct_classes = tuple(dict.fromkeys(type(value) for value in values))
        identity = (key["function"], key["source"], distinct_classes)
        if identity not in first_digests.code:
            function = inspect.unwrap(self._function)
            function = getattr(function, "__func__", function)  # The function behind a bound method.
            globals_read = find_globals_read(function) if inspect.isfunction(function) else {}
            held_functions = [value for value in objects.values() if inspect.isroutine(value)]
            hasher = ObjectHasher(with_code=True)
            first_digests.code[identity] = hasher.digest([globals_read, distinct_classes, held_functions])
        return first_digests.code[identity]


def digest_function_code(host: Host, name: str, function: Callable[..., Any]) -> str:
    """Return a digest of a function's source, globals and helpers, as they were when the run first asked for `name`."""
    with _lock:
        first = _first_digests_by_run.setdefault(host, _FirstDigests())
        if name not in first.code:
            first.code[name] = ObjectHasher(with_code=True).digest(function)
        return first.code[name]


def _is_dataclass_or_model(value: object) -> bool:
    return dataclasses.is_dataclass(value) or hasattr(type(value), "model_dump")


def _find_private_attributes(values: Sequence[object]) -> dict[str, Any]:
    """Return the private attributes of pydantic models. Such a model is in the key as JSON, which leaves these out."""
    found = {}
    for value in values:
        if not _is_dataclass_or_model(value):
            continue
        private = getattr(value, "__pydantic_private__", None)
        if private:
            found[f"the private attributes of {type(value).__name__} {digest(to_jsonable(value))}"] = private
    return found


def _hash_object(value: object) -> _HashedObject:
    hasher = ObjectHasher()
    value_digest = hasher.digest(value)
    return _HashedObject(value, value_digest, hasher.opaque)


def _are_alike(first: _HashedObject, second: _HashedObject) -> bool:
    """Parts whose state cannot be read are alike only if they are the very same objects."""
    if first.digest != second.digest:
        return False
    return all(one is other for one, other in zip(first.opaque_parts, second.opaque_parts, strict=False))
