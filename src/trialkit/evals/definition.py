"""`@tk.eval`, and the scorers and aggregates that attach to it."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, Literal, TypeVar, overload

from trialkit.config.matrix import Matrix
from trialkit.config.options import decode_options
from trialkit.config.output_options import OutputOptions
from trialkit.config.settings import Settings, parse_thresholds
from trialkit.datasets.source import CaseSource
from trialkit.datasets.source import cases as case_source
from trialkit.errors import UsageError
from trialkit.evals.parameters import UserFunction
from trialkit.records.scores import PASS_AT
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record

F = TypeVar("F", bound=Callable[..., Any])
MatrixOption = Matrix | Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | None

MODULE_EVALS = "__trialkit_evals__"
"""The global in which a module's evals gather, so that those made in a loop or a function are found too."""


class Scorer(Record):
    name: str
    call: UserFunction
    required: bool = True
    pass_at: float = PASS_AT
    timeout: float | None = None


class ManualScore(Record):
    name: str
    kind: Literal["pass", "stars"]
    required: bool
    pass_at: float
    doc: str


@dataclass(eq=False, repr=False)
class Eval:
    """An eval. Calling it calls its function."""

    name: str
    call: UserFunction
    file: Path | None
    namespaces: list[Mapping[str, Any]]
    """Where its fixtures are looked for."""
    cases: CaseSource
    matrix: MatrixOption
    grading: MatrixOption
    tags: list[str]
    suite: str
    repeats: int | None
    timeout: float | None
    sandbox: Any
    cluster: str | None
    fail_under: float | dict[str, float] | None
    failures: tuple[type[BaseException], ...]
    skip: str
    clock: date | str | UserFunction | None
    mocks: dict[str, Any]
    outputs: dict[str, OutputOptions]
    allow_failed_calls: bool = False
    scorers: list[Scorer] = field(default_factory=list)
    manual_scores: list[ManualScore] = field(default_factory=list)
    aggregates: dict[str, UserFunction] = field(default_factory=dict)
    sandbox_name: str = ""
    """For an eval that opens its own sandboxes, what the run records of them."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """For an eval that a command makes, its flags that can change a result."""
    required_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For an eval that a command makes, the files and folders that it reads, each with the patterns to leave out."""
    handles_failed_calls: bool = False
    """For an eval that a command makes: it decides for itself what a failed model call means for the trial."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<eval {self.name}>"

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path.cwd()

    @property
    def runs_alone(self) -> bool:
        """Mocks and a frozen clock act on the whole process."""
        return bool(self.mocks) or self.clock is not None

    @overload
    def score(
        self, function: F, /, *, name: str = "", pass_at: float = ..., required: bool = ..., timeout: float | None = ...
    ) -> F: ...
    @overload
    def score(
        self, /, *, name: str = "", pass_at: float = ..., required: bool = ..., timeout: float | None = ...
    ) -> Callable[[F], F]: ...
    def score(
        self,
        function: Any = None,
        /,
        *,
        name: str = "",
        pass_at: float = PASS_AT,
        required: bool = True,
        timeout: float | None = None,
    ) -> Any:
        """Add a scorer. It returns a bool, a number from 0 to 1, a `tk.Score`, a dict of these, or `tk.skip(why)`.

        A number passes from `pass_at` up. With `required=False` the score is reported and does not decide the trial.
        """

        def add(function: F) -> F:
            call = UserFunction(function, "scorer", name)
            self._claim(call.name, call.where, pass_at)
            self.scorers.append(Scorer(call.name, call, required, pass_at, timeout))
            return function

        return add if function is None else add(function)

    def manual(
        self,
        name: str,
        doc: str = "",
        *,
        kind: Literal["pass", "stars"] = "pass",
        pass_at: float = PASS_AT,
        required: bool = True,
    ) -> None:
        """Declare a score that a person gives. While a required one is due, the trial is unscored."""
        if kind not in ("pass", "stars"):
            raise UsageError(f'{self.call.where}: manual score "{name}" has kind={kind!r}: give "pass" or "stars"')
        self._claim(name, self.call.where, pass_at)
        self.manual_scores.append(ManualScore(to_jsonable(name), kind, required, pass_at, to_jsonable(doc)))

    @overload
    def aggregate(self, function: F, /, *, name: str = "") -> F: ...
    @overload
    def aggregate(self, /, *, name: str = "") -> Callable[[F], F]: ...
    def aggregate(self, function: Any = None, /, *, name: str = "") -> Any:
        """Add a measure of all of a variant's trials, such as macro F1.

        `output` and case fields bind to lists, one entry for each trial that returned; `trials` binds to all that
        finished. It returns a number, or a dict whose numbers are measures and whose other values are shown.
        """
        if function is None:
            return partial(self.aggregate, name=name)
        call = UserFunction(function, "aggregate", name)
        self._claim(call.name, call.where)
        self.aggregates[call.name] = call
        return function

    def _claim(self, name: str, where: str, pass_at: float = PASS_AT) -> None:
        taken = {"pass_rate", *self.aggregates, *(s.name for s in self.scorers), *(m.name for m in self.manual_scores)}
        if name in taken:
            raise UsageError(f'{where}: eval "{self.name}" already has a measure "{name}". Give this one another name.')
        if not isinstance(pass_at, int | float) or not 0 <= pass_at <= 1:
            raise UsageError(f'{where}: "{name}" has pass_at={pass_at!r}, and scores run from 0 to 1')


def eval(
    function: Callable[..., Any] | None = None,
    /,
    *,
    cases: Any = None,
    matrix: MatrixOption = None,
    grading: MatrixOption = None,
    name: str = "",
    tags: str | Iterable[str] = (),
    suite: str = "",
    repeats: int | None = None,
    timeout: float | None = None,
    sandbox: Any = None,
    cluster: str | None = None,
    fail_under: float | dict[str, float] | None = None,
    failures: type[BaseException] | Iterable[type[BaseException]] = (),
    skip: str | bool = "",
    clock: date | str | Callable[..., date | str] | None = None,
    mocks: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Mapping[str, Any]] | None = None,
    allow_failed_calls: bool = False,
) -> Any:
    """Make an eval of a function, sync or async, that runs the system under test.

    Its parameters bind by name to case fields, matrix axes, fixtures, and `case`, `trial` and `sandbox`. A trial errors
    if the system carries on after a failed model call; to test an outage on purpose, set `allow_failed_calls`.
    """

    def define(function: Callable[..., Any]) -> Eval:
        call = UserFunction(function, "eval", name)
        where = f'{call.where}: eval "{call.name}": '
        options = {"repeats": repeats, "timeout": timeout, "fail_under": fail_under, "outputs": outputs}
        checked = decode_options({key: value for key, value in options.items() if value is not None}, Settings, where)
        wrong_answers = tuple(failures) if isinstance(failures, Iterable) else (failures,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in wrong_answers):
            raise UsageError(f"{where}failures= takes exception types, such as [ValueError]")
        if not isinstance(allow_failed_calls, bool):
            raise UsageError(f"{where}allow_failed_calls= takes True or False, not {allow_failed_calls!r}")
        caller, module = _defining_frames()
        file = Path(module.f_globals["__file__"]).resolve() if "__file__" in module.f_globals else None
        made = Eval(
            name=call.name,
            call=call,
            file=file,
            namespaces=[module.f_globals, getattr(inspect.unwrap(function), "__globals__", {}), caller.f_locals],
            cases=case_source(cases),
            matrix=matrix,
            grading=grading,
            tags=to_jsonable([tags] if isinstance(tags, str) else [str(tag) for tag in tags]),
            suite=to_jsonable(str(suite)),
            repeats=None if repeats is None else checked.repeats,
            timeout=None if timeout is None else checked.timeout,
            sandbox=sandbox,
            cluster=cluster,
            fail_under=parse_thresholds(checked.fail_under) or None,
            failures=wrong_answers,
            skip="skipped" if skip is True else str(skip or ""),
            clock=UserFunction(clock, "clock", "clock") if callable(clock) else clock,
            mocks=dict(mocks or {}),
            outputs=checked.outputs,
            allow_failed_calls=allow_failed_calls,
        )
        module.f_globals.setdefault(MODULE_EVALS, []).append(made)
        return made

    return define if function is None else define(function)


def _defining_frames() -> tuple[FrameType, FrameType]:
    """The frame that used the decorator, and that of the module whose import led there, if one did."""
    caller = sys._getframe(1)
    while caller.f_globals is globals() and caller.f_back:
        caller = caller.f_back
    frame: FrameType | None = caller
    while frame and not (frame.f_code.co_name == "<module>" and MODULE_EVALS in frame.f_globals):
        frame = frame.f_back
    loading = frame if frame and frame.f_globals.get("__trialkit_loading__") else None
    return caller, loading or caller
