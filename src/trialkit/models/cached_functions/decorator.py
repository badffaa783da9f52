"""`tk.cached`."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, get_type_hints, overload

from msgspec.structs import replace

from trialkit.models.cache.disk_cache import folder_name
from trialkit.models.cache.entry import Entry
from trialkit.models.cached_functions.dependencies import held_data, source_digest
from trialkit.models.cached_functions.effects import Effects, noting, replay
from trialkit.models.cached_functions.fingerprints import Fingerprint, Fingerprinter
from trialkit.models.caller import Caller, drive
from trialkit.tracing.failed_calls import unrecovered_failure
from trialkit.tracing.logs import add_log
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import TrialState, current_step
from trialkit.values.convert import convert
from trialkit.values.jsonable import NotPlain, copy_jsonable, to_jsonable
from trialkit.values.record import Record

F = TypeVar("F", bound=Callable[..., Any])

_OTHER_CODE = (
    "its entry is not known to have been recorded with the globals and the code that the function uses on this side "
    "of --base, so a replay could hide the change"
)
_OTHER_OBJECTS = (
    "its entry was recorded while the function held another object, or one in another state. If that makes no "
    "difference, say what does: key=lambda ...: [a, b]"
)


class _Result(Record):
    value: Any
    type: str = ""
    """The value's class, where JSON would lose it and the function has no annotation."""
    effects: Effects = Effects()
    fingerprint: Fingerprint = Fingerprint()
    """Empty in entries from releases that kept none."""


@overload
def cached(function: F, /, *, namespace: str = "", key: Callable[..., Any] | None = None) -> F: ...
@overload
def cached(name: str = "", /, *, namespace: str = "", key: Callable[..., Any] | None = None) -> Callable[[F], F]: ...
def cached(function: Any = None, /, *, namespace: str = "", key: Callable[..., Any] | None = None) -> Any:
    """Record a function's result, spans and outputs, and replay them, as `--cache` says. Outside a trial it only runs.

    An entry is found by the function's own source and its arguments or, with `key`, by what that returns for them.
    `namespace`, which is the function's name unless given, groups entries for caps and clearing.
    """
    if function is None or isinstance(function, str):
        return functools.partial(cached, namespace=namespace or function or "", key=key)
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f'tk.cached decorates a function that returns its result, not {function!r}: @tk.cached(namespace="a")'
        )
    return _Operation(function, namespace, key).wrapper()


class _Operation:
    def __init__(self, function: Callable[..., Any], namespace: str, key: Callable[..., Any] | None) -> None:
        self._function, self._key = function, key
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._namespace = folder_name(namespace or self._name)
        self._fingerprinter = Fingerprinter(function, self._name, has_key=key is not None)

    def wrapper(self) -> Callable[..., Any]:
        function = self._function

        def call(*args: Any, **kwargs: Any) -> Any:
            return drive(self._call(True, args, kwargs)) if current_step() else function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await (self._call(False, args, kwargs) if current_step() else function(*args, **kwargs))

        return functools.wraps(function)(call_async if inspect.iscoroutinefunction(inspect.unwrap(function)) else call)

    async def _call(self, blocking: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        async def run() -> Any:
            return self._function(*args, **kwargs) if blocking else await self._function(*args, **kwargs)

        caller = Caller(blocking)
        if not (caller.caching and caller.step):
            with OpenSpan(self._name, "cached", attributes={"cached": False}) as opened:
                opened.set(value := await run())
                return value
        key = self._key_of(args, kwargs)
        running = caller.step.running
        fingerprint = self._fingerprinter.take(running.host, key, [*args, *kwargs.values()])
        # Anything that the function reads may differ between base and head, so each has entries of its own.
        revision = {"revision": running.job.revision} if running.job.revision else {}
        entry = Entry(caller, self._namespace, key | revision)
        try:
            with OpenSpan(self._name, "cached", key["arguments"]) as opened:
                if found := await self._recall(caller, running, entry, key, fingerprint):
                    opened.set(found.value, cached=True, seconds=found.effects.seconds)
                    replay(caller.step, opened.id, found.effects)
                    return self._rebuilt(found)
                with noting(caller.step, opened.id) as effects:
                    value = await run()
                result = replace(self._storable(value, effects()), fingerprint=fingerprint)
                opened.set(result.value, cached=False)
            cut_short = caller.step.closed or running.halted
            if cut_short or caller.step.fault or unrecovered_failure(list(result.effects.spans)):
                return value  # It may be a fallback.
            if self._changed_arguments(key, args, kwargs):
                add_log(running, "log", f"[not recorded: {self._name} changed its arguments, which a replay would not]")
                return value
            await entry.keep(result)
            return value
        finally:
            entry.drop()

    def _changed_arguments(self, key: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self._key:  # The user has said what counts.
            return False
        try:
            return bool(self._key_of(args, kwargs)["arguments"] != key["arguments"])
        except TypeError:
            return True

    async def _recall(
        self, caller: Caller, running: TrialState, entry: Entry, key: dict[str, Any], fingerprint: Fingerprint
    ) -> _Result | None:
        """The recording, if it can stand for this call. Raises CacheMiss under `--cache only`."""
        what = f"this call to {self._name}"
        replay_only = running.settings.cache == "only"
        if replay_only and running.job.revision:
            found = await entry.find(_Result)
            if found is None:
                # Committed recordings cannot name the commit that holds them, so an ordinary entry may serve.
                found = await Entry(caller, self._namespace, key).recall(_Result, what)
                if found and found.fingerprint.code != fingerprint.code:
                    caller.refuse_replay(what, _OTHER_CODE)
        else:
            found = await entry.recall(_Result, what)

        if found and found.fingerprint.objects not in ("", fingerprint.objects):
            if replay_only:
                caller.refuse_replay(what, _OTHER_OBJECTS)
            return None
        return found

    @functools.cached_property
    def _source(self) -> str:
        return source_digest(self._function)

    def _key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        function = self._function
        if self._key:
            arguments = self._key(*args, **kwargs)
        else:
            (bound := inspect.signature(function).bind(*args, **kwargs)).apply_defaults()
            arguments = bound.arguments
        key: dict[str, Any] = {"function": getattr(function, "__qualname__", self._name), "source": self._source}
        try:
            key["arguments"] = to_jsonable(arguments, strict=True)
        except NotPlain as error:
            raise TypeError(
                f"tk.cached cannot make a key for {self._name}, since {error}. Say what counts: key=lambda ...: [a, b]"
            ) from None
        if not self._key and (closure := held_data(function)):
            key["closure"] = closure
        return key

    def _storable(self, value: Any, effects: Effects) -> _Result:
        """A replay must give what the function gave, so a value that would come back different is refused now."""
        kind = type(value)
        with suppress(ValueError, TypeError):
            data = to_jsonable(value, strict=True)
            for name in ("", f"{kind.__module__}:{kind.__qualname__}"):
                with suppress(ValueError, TypeError):
                    again = self._rebuilt(result := _Result(data, name, effects))
                    if type(again) is kind and (again == value or repr(again) == repr(value)):
                        return result
        raise TypeError(
            f"tk.cached cannot store the {kind.__name__} that {self._name} returned so that it comes back the same. "
            "Return JSON data, a dataclass or a pydantic model, and annotate the return type if they are nested"
        )

    def _rebuilt(self, result: _Result) -> Any:
        data = copy_jsonable(result.value)
        if result.type:  # Only a class that is already loaded: a recording cannot make anything be imported.
            module, _, name = result.type.partition(":")
            try:
                return convert(data, functools.reduce(getattr, name.split("."), sys.modules[module]))
            except (KeyError, AttributeError):
                raise TypeError(f"{self._name} returns a {name}, which is not imported: annotate it") from None
        with suppress(NameError, KeyError, TypeError):
            return convert(data, get_type_hints(self._function)["return"])
        return data
