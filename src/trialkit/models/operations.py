"""`tk.cached`."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, get_type_hints, overload

from trialkit.core.convert import convert
from trialkit.core.record import Record
from trialkit.core.values import NotPlain, digest, fresh, plain
from trialkit.models.caller import Caller, drive
from trialkit.models.effects import Effects, noting, replay
from trialkit.models.entries import Entry
from trialkit.models.shelf import folder_name
from trialkit.tracing.running import open_step
from trialkit.tracing.spans import OpenSpan

F = TypeVar("F", bound=Callable[..., Any])


class _Result(Record):
    value: Any
    type: str = ""
    """The value's class, where JSON would lose it and the function has no annotation."""
    effects: Effects = Effects()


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

    def wrapper(self) -> Callable[..., Any]:
        function = self._function

        def call(*args: Any, **kwargs: Any) -> Any:
            return drive(self._call(True, args, kwargs)) if open_step() else function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await (self._call(False, args, kwargs) if open_step() else function(*args, **kwargs))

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
        entry = Entry(caller, self._namespace, key)
        try:
            with OpenSpan(self._name, "cached", key["arguments"]) as opened:
                if found := await entry.recall(_Result, f"this call to {self._name}"):
                    opened.set(found.value, cached=True, seconds=found.effects.seconds)
                    replay(caller.step, opened.id, found.effects)
                    return self._rebuilt(found)
                with noting(caller.step, opened.id) as effects:
                    value = await run()
                result = self._storable(value, effects())
                opened.set(result.value, cached=False)
            if not (caller.step.fault or caller.step.closed or caller.step.running.halted):  # It may be a fallback.
                await entry.keep(result)
            return value
        finally:
            entry.drop()

    @functools.cached_property
    def _source(self) -> str:
        with suppress(OSError, TypeError):
            return digest(inspect.getsource(self._function).encode())
        return ""

    def _key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        function = self._function
        if self._key:
            arguments = self._key(*args, **kwargs)
        else:
            (bound := inspect.signature(function).bind(*args, **kwargs)).apply_defaults()
            arguments = bound.arguments
        try:
            key = {"function": getattr(function, "__qualname__", self._name), "source": self._source}
            return key | {"arguments": plain(arguments, strict=True)} | ({} if self._key else _surrounding(function))
        except NotPlain as error:
            raise TypeError(
                f"tk.cached cannot make a key for {self._name}, since {error}. Say what counts: key=lambda ...: [a, b]"
            ) from None

    def _storable(self, value: Any, effects: Effects) -> _Result:
        """A replay must give what the function gave, so a value that would come back different is refused now."""
        kind = type(value)
        with suppress(ValueError, TypeError):
            data = plain(value, strict=True)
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
        data = fresh(result.value)
        if result.type:  # Only a class that is already loaded: a recording cannot make anything be imported.
            module, _, name = result.type.partition(":")
            try:
                return convert(data, functools.reduce(getattr, name.split("."), sys.modules[module]))
            except (KeyError, AttributeError):
                raise TypeError(f"{self._name} returns a {name}, which is not imported: annotate it") from None
        with suppress(NameError, KeyError, TypeError):
            return convert(data, get_type_hints(self._function)["return"])
        return data


def _surrounding(function: Callable[..., Any]) -> dict[str, Any]:
    """The data that a closure, a bound method or a partial carries, which counts as its arguments do."""
    inner = inspect.unwrap(function)
    held: dict[str, Any] = {}
    if isinstance(inner, functools.partial):
        held = {"args": inner.args, "function": getattr(inner.func, "__qualname__", "")}
    elif inspect.ismethod(inner):
        held = {"self": inner.__self__}
    elif inspect.isfunction(inner):
        for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
            with suppress(ValueError):
                held[name] = cell.cell_contents
    data = {}
    for name, value in held.items():
        with suppress(NotPlain):
            data[name] = plain(value, strict=True)
    return {"closure": data} if data else {}
