"""`tk.cached`: record a function's result and what it traced, and replay them in later runs."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar, overload

from msgspec.structs import replace

from trialkit.models.cache.disk_cache import folder_name
from trialkit.models.cache.entry import CacheEntry
from trialkit.models.cached_functions.dependencies import find_held_data, source_digest
from trialkit.models.cached_functions.effects import Effects, record_effects, replay_effects
from trialkit.models.cached_functions.fingerprints import Fingerprint, Fingerprinter
from trialkit.models.caller import Caller, run_blocking
from trialkit.tracing.failed_calls import find_unrecovered_failure
from trialkit.tracing.logs import add_log
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import Step, TrialState, current_step
from trialkit.values.convert import convert
from trialkit.values.json_data import Json
from trialkit.values.jsonable import NotPlain, copy_jsonable, to_jsonable
from trialkit.values.record import Record
from trialkit.values.signatures import read_signature, resolve_annotation
from trialkit.values.tagged_json import from_tagged_json, to_tagged_json

F = TypeVar("F", bound=Callable[..., Any])

_CODE_DIFFERS = (
    "its entry is not known to have been recorded with the globals and the code that the function uses on this side "
    "of --base, so a replay could hide the change"
)
_OBJECTS_DIFFER = (
    "its entry was recorded while the function held another object, or one in another state. If that makes no "
    "difference, say what does: key=lambda ...: [a, b]"
)


class _RecordedCall(Record):
    """One call of a cached function, as the cache stores it."""

    value: Any
    """The return value, as JSON data."""
    type: str = ""
    """The value's class as `module:name`, if neither the JSON nor the function's annotation gives it."""
    effects: Effects = Effects()
    fingerprint: Fingerprint = Fingerprint()
    """Empty in entries from releases that stored none."""
    tagged_value: Any = None
    """The value as tagged JSON, if it holds types such as dates or sets that no annotation describes."""


@overload
def cached(function: F, /, *, namespace: str = "", key: Callable[..., Any] | None = None) -> F: ...
@overload
def cached(name: str = "", /, *, namespace: str = "", key: Callable[..., Any] | None = None) -> Callable[[F], F]: ...
def cached(function: Any = None, /, *, namespace: str = "", key: Callable[..., Any] | None = None) -> Any:
    """Record a function's result, spans and outputs, and replay them, as `--cache` says. Outside a trial it only runs.

    The cache key is the function's own source and its arguments. If `key` is given, it is called with the arguments,
    and its result is used instead of them. `namespace` groups entries for size limits and for clearing, and defaults to
    the function's name.
    """
    if function is None or isinstance(function, str):  # Used as `@tk.cached(...)`.
        return functools.partial(cached, namespace=namespace or function or "", key=key)
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f'tk.cached decorates a function that returns its result, not {function!r}: @tk.cached(namespace="a")'
        )
    return _CachedFunction(function, namespace, key).make_wrapper()


class _CachedFunction:
    """A function that is decorated with `tk.cached`."""

    def __init__(self, function: Callable[..., Any], namespace: str, key_function: Callable[..., Any] | None) -> None:
        self._function = function
        self._key_function = key_function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._namespace = folder_name(namespace or self._name)
        self._fingerprinter = Fingerprinter(function, self._name, has_key=key_function is not None)
        self._is_async = inspect.iscoroutinefunction(inspect.unwrap(function))

    def make_wrapper(self) -> Callable[..., Any]:
        function = self._function

        def call(*args: Any, **kwargs: Any) -> Any:
            if current_step() is None:
                return function(*args, **kwargs)
            return run_blocking(self._call_in_trial(args, kwargs))

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if current_step() is None:
                return await function(*args, **kwargs)
            return await self._call_in_trial(args, kwargs)

        return functools.wraps(function)(call_async if self._is_async else call)

    async def _call_in_trial(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Replay the call if it is recorded. Otherwise run the function, and record the call if that is safe."""
        caller = Caller(blocking=not self._is_async)
        if not caller.uses_cache or caller.step is None:
            with OpenSpan(self._name, "cached", attributes={"cached": False}) as span:
                value = await self._run(args, kwargs)
                span.set(value)
                return value

        state = caller.step.trial_state
        key = self._cache_key(args, kwargs)
        fingerprint = self._fingerprinter.take(state.host, key, [*args, *kwargs.values()])
        # Anything that the function reads may differ between the two commits of --base, so each has its own entries.
        revision = {"revision": state.job.revision} if state.job.revision else {}
        entry = CacheEntry(caller, self._namespace, key | revision)
        try:
            with OpenSpan(self._name, "cached", key["arguments"]) as span:
                recorded = await self._find_recording(caller, state, entry, key, fingerprint)
                if recorded:
                    span.set(recorded.value, cached=True, seconds=recorded.effects.seconds)
                    replay_effects(caller.step, span.id, recorded.effects)
                    return self._restore_value(recorded)

                with record_effects(caller.step, span.id) as get_effects:
                    value = await self._run(args, kwargs)
                recorded = replace(self._encode_value(value), effects=get_effects(), fingerprint=fingerprint)
                span.set(recorded.value, cached=False)

            if _may_be_fallback(caller.step, state, recorded.effects):
                return value
            if self._changed_its_arguments(key, args, kwargs):
                add_log(state, "log", f"[not recorded: {self._name} changed its arguments, which a replay would not]")
                return value
            await entry.write(recorded)
            return value
        finally:
            entry.release()

    async def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._function(*args, **kwargs)
        return await result if self._is_async else result

    async def _find_recording(
        self, caller: Caller, state: TrialState, entry: CacheEntry, key: Json, fingerprint: Fingerprint
    ) -> _RecordedCall | None:
        """Return the recording, if there is one that is valid for this call. Raises CacheMiss under `--cache only`."""
        what = f"this call to {self._name}"
        replay_only = state.settings.cache == "only"
        if replay_only and state.job.revision:
            recorded = await entry.find(_RecordedCall)
            if recorded is None:
                # A committed recording cannot name the commit that holds it, so try the entry that has no revision.
                recorded = await CacheEntry(caller, self._namespace, key).find_for_replay(_RecordedCall, what)
                if recorded and recorded.fingerprint.code != fingerprint.code:
                    caller.refuse_replay(what, _CODE_DIFFERS)
        else:
            recorded = await entry.find_for_replay(_RecordedCall, what)

        if recorded and recorded.fingerprint.objects not in ("", fingerprint.objects):
            if replay_only:
                caller.refuse_replay(what, _OBJECTS_DIFFER)
            return None
        return recorded

    @functools.cached_property
    def _source_digest(self) -> str:
        return source_digest(self._function)

    def _cache_key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Json:
        """Raises TypeError if the arguments are not JSON data."""
        if self._key_function:
            arguments = self._key_function(*args, **kwargs)
        else:
            bound = read_signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments

        key: Json = {"function": getattr(self._function, "__qualname__", self._name), "source": self._source_digest}
        try:
            key["arguments"] = to_jsonable(arguments, strict=True)
        except NotPlain as error:
            raise TypeError(
                f"tk.cached cannot make a key for {self._name}, since {error}. Say what counts: key=lambda ...: [a, b]"
            ) from None
        if not self._key_function:
            closure = find_held_data(self._function)
            if closure:
                key["closure"] = closure
        return key

    def _changed_its_arguments(self, key_before: Json, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self._key_function:  # The user has said which parts of the arguments matter.
            return False
        try:
            key_after = self._cache_key(args, kwargs)
        except TypeError:
            return True
        return bool(key_after["arguments"] != key_before["arguments"])

    def _encode_value(self, value: Any) -> _RecordedCall:
        """Convert a return value for the cache. Raises TypeError if a replay would not give the same value back."""
        value_type = type(value)
        with suppress(ValueError, TypeError):
            data = to_jsonable(value, strict=True)
            # The class's name is stored only if the value cannot be restored without it.
            for type_name in ("", f"{value_type.__module__}:{value_type.__qualname__}"):
                recorded = _RecordedCall(data, type_name)
                if self._restores_to(recorded, value):
                    return recorded
            recorded = _RecordedCall(data, tagged_value=to_tagged_json(value))
            if self._restores_to(recorded, value):
                return recorded
        raise TypeError(
            f"tk.cached cannot store the {value_type.__name__} that {self._name} returned so that it comes back the "
            "same. Return JSON data, a dataclass or a pydantic model, and annotate the return type if they are nested"
        )

    def _restores_to(self, recorded: _RecordedCall, value: Any) -> bool:
        try:
            restored = self._restore_value(recorded)
            if type(restored) is not type(value):
                return False
            return bool(restored == value) or repr(restored) == repr(value)  # NaN is not equal to itself.
        except (ValueError, TypeError):
            return False

    def _restore_value(self, recorded: _RecordedCall) -> Any:
        """Convert stored JSON data back to the type that the function returned."""
        if recorded.tagged_value is not None:
            return from_tagged_json(recorded.tagged_value)
        data = copy_jsonable(recorded.value)
        if not recorded.type:
            try:
                annotation = read_signature(self._function).return_annotation
                return convert(data, resolve_annotation(annotation, self._function))
            except (NameError, AttributeError, TypeError):  # There is no usable annotation.
                return data

        # Only modules that are already loaded are searched, so that a recording cannot make us import anything.
        module_name, _, class_name = recorded.type.partition(":")
        try:
            value_type = attrgetter(class_name)(sys.modules[module_name])
            return convert(data, value_type)
        except (KeyError, AttributeError):
            raise TypeError(f"{self._name} returns a {class_name}, which is not imported: annotate it") from None


def _may_be_fallback(step: Step, state: TrialState, effects: Effects) -> bool:
    """Return whether something failed during a call. Its result may then be a fallback, which must not be cached."""
    if step.closed or state.halt_reason or step.external_failure:
        return True
    return bool(find_unrecovered_failure(list(effects.spans)))
