"""`@tk.eval`, the `Eval` that it makes, and the scorers and aggregates that attach to one."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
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
from trialkit.records.cases import Case
from trialkit.records.scores import PASS_AT
from trialkit.records.stars import DEFAULT_SCALE, SCALE_ADVICE, is_valid_scale
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record

F = TypeVar("F", bound=Callable[..., Any])
MatrixOption = Matrix | Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | None

MODULE_EVALS = "__trialkit_evals__"
"""The global variable that lists a module's evals, so that those made in a loop or a function are found too."""
MODULE_IS_LOADING = "__trialkit_loading__"
"""The global variable that is set while trialkit imports an eval's file."""


class Scorer(Record):
    """A function that grades a trial's output, with the options that `@eval.score` gave it."""

    name: str
    call: UserFunction
    """The user's function, with its name, location and parameters. As text, it names the function in messages."""
    required: bool = True
    pass_at: float = PASS_AT
    timeout: float | None = None
    partial: bool | None = None
    """Whether it grades the transcript of a trial that crashed or timed out. If None, its parameters decide."""


class ManualScore(Record):
    """A score that a person gives, as `eval.manual` declared it."""

    name: str
    kind: Literal["pass", "stars"]
    required: bool
    pass_at: float
    doc: str
    scale: int = DEFAULT_SCALE


M = TypeVar("M", Scorer, ManualScore)


@dataclass(eq=False, repr=False, kw_only=True)
class Eval:
    """An eval. Calling it calls its function.

    Users make one with `@tk.eval`, whose options most of these fields hold. An eval loader constructs one directly.
    """

    name: str
    call: UserFunction
    """The user's function, with its name, location and parameters. As text, it names the function in messages."""
    file: Path | None
    """The file that other processes load it from. None for an eval from a notebook or Python's prompt."""
    cases: CaseSource
    namespaces: list[Mapping[str, Any]] = field(default_factory=list)
    """Where its fixtures are looked for. The first holds the globals of the module that defines it."""
    matrix: MatrixOption = None
    grading: MatrixOption = None
    tags: list[str] = field(default_factory=list)
    suite: str = ""
    repeats: int | None = None
    timeout: float | None = None
    sandbox: Any = None
    cluster: str | None = None
    holdout: float | None = None
    fail_under: float | dict[str, float] | None = None
    failures: tuple[type[BaseException], ...] = ()
    """The exception types that mean a wrong answer. They make a trial fail, where others make it error."""
    skip: str = ""
    """The reason for skipping it. Empty if it is not skipped."""
    clock: date | str | UserFunction | None = None
    mocks: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, OutputOptions] = field(default_factory=dict)
    allow_failed_calls: bool = False
    version: str = ""
    slice: str | None = None

    scorers: list[Scorer] = field(default_factory=list)
    manual_scores: list[ManualScore] = field(default_factory=list)
    aggregates: dict[str, UserFunction] = field(default_factory=dict)
    _measure_origins: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    """The kind of each measure, and the notebook cell that defined it."""

    # Only eval loaders set the remaining fields.
    sandbox_name: str = ""
    """If the eval opens its own sandboxes, the description of them that the run records."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """Options that can change a result, by name. A comparison reports those that differ."""
    required_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Files and folders to send to Ray's nodes even if git ignores them, each with the patterns to exclude."""
    handles_failed_calls: bool = False
    """Whether the eval decides for itself what a failed model call means for the trial."""
    source_files: list[Path] = field(default_factory=list)
    """Files besides its own that define it. Editing one makes its results stale, and its runs impossible to resume."""
    secrets: list[str] = field(default_factory=list)
    """The keys that are written in its files, which a run masks."""
    running_apps: list[str] = field(default_factory=list)
    """The labels on its axis "provider" that stand for a server which trialkit does not start."""
    concurrency: int | None = None
    """The most of its trials that may be in flight at once, unless `--concurrency` is given."""
    is_sequential: bool = False
    """Whether its trials must run one at a time, in order, whatever the flags say."""
    binds_fields: bool = True
    """Whether parameters can bind to case fields. If not, a field may have any name, such as "output"."""
    load_errors: dict[str, str] = field(default_factory=dict)
    """The parts that `--skip-broken` left out of it, each with its error. With any, a run cannot pass."""
    explain_stale_outputs: Callable[[Iterable[Case]], list[str]] | None = None
    """Set by an eval whose function runs the tests itself, and which can run them again for `Job.verify`.

    Given a run's stored cases, it returns a warning for those whose tests have changed since.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<eval {self.name}>"

    @property
    def folder(self) -> Path:
        """The folder that the eval's relative paths start from."""
        return self.file.parent if self.file else Path.cwd()

    @property
    def runs_alone(self) -> bool:
        """Whether each trial needs a process to itself, because mocks and a frozen clock act on the whole process."""
        return bool(self.mocks) or self.clock is not None

    @overload
    def score(
        self,
        function: F,
        /,
        *,
        name: str = "",
        pass_at: float = ...,
        required: bool = ...,
        timeout: float | None = ...,
        partial: bool | None = ...,
    ) -> F: ...
    @overload
    def score(
        self,
        /,
        *,
        name: str = "",
        pass_at: float = ...,
        required: bool = ...,
        timeout: float | None = ...,
        partial: bool | None = ...,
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
        partial: bool | None = None,
    ) -> Any:
        """Add a scorer. It returns a bool, a number from 0 to 1, a `tk.Score`, a dict of these, or `tk.skip(why)`.

        A number passes from `pass_at` up. With `required=False` the score is reported and does not decide the trial.
        `partial` says whether it also grades the partial transcript of a trial that crashed or timed out.
        """
        if function is None:
            return functools.partial(
                self.score, name=name, pass_at=pass_at, required=required, timeout=timeout, partial=partial
            )
        call = UserFunction(function, "scorer", name)
        scorer = Scorer(call.name, call, required=required, pass_at=pass_at, timeout=timeout, partial=partial)
        self._claim_measure(call.name, "scorer", call.where, pass_at)
        self.scorers = _replace_or_append(self.scorers, scorer)
        return function

    def manual(
        self,
        name: str,
        doc: str = "",
        *,
        kind: Literal["pass", "stars"] = "pass",
        pass_at: float = PASS_AT,
        required: bool = True,
        scale: int = DEFAULT_SCALE,
    ) -> None:
        """Declare a score that a person gives. Until a required one is given, the trial is unscored.

        With `kind="stars"`, they give from 1 to `scale` stars.
        """
        if kind not in ("pass", "stars"):
            raise UsageError(f'{self.call.where}: manual score "{name}" has kind={kind!r}: give "pass" or "stars"')
        if not is_valid_scale(scale):
            raise UsageError(f'{self.call.where}: manual score "{name}" has scale={scale!r}: {SCALE_ADVICE}')
        if kind != "stars" and scale != DEFAULT_SCALE:
            raise UsageError(f'{self.call.where}: manual score "{name}" has a scale: add kind="stars"')
        self._claim_measure(name, "manual", self.call.where, pass_at)
        score = ManualScore(
            to_jsonable(name), kind, required=required, pass_at=pass_at, doc=to_jsonable(doc), scale=scale
        )
        self.manual_scores = _replace_or_append(self.manual_scores, score)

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
            return functools.partial(self.aggregate, name=name)
        call = UserFunction(function, "aggregate", name)
        self._claim_measure(call.name, "aggregate", call.where)
        self.aggregates[call.name] = call
        return function

    def _claim_measure(self, name: str, kind: str, where: str, pass_at: float = PASS_AT) -> None:
        """Check a new measure. Its name must be free, unless a later notebook cell is defining it again."""
        cell = _current_notebook_cell()
        earlier_kind, earlier_cell = self._measure_origins.get(name, ("", None))
        is_redefinition = cell is not None and kind == earlier_kind and cell != earlier_cell
        taken = {"pass_rate", *self.aggregates}
        taken.update(scorer.name for scorer in self.scorers)
        taken.update(score.name for score in self.manual_scores)
        if name in taken and not is_redefinition:
            raise UsageError(f'{where}: eval "{self.name}" already has a measure "{name}". Give this one another name.')
        if not isinstance(pass_at, int | float) or not 0 <= pass_at <= 1:
            raise UsageError(f'{where}: "{name}" has pass_at={pass_at!r}, and scores run from 0 to 1')
        self._measure_origins[name] = (kind, cell)


def _current_notebook_cell() -> int | None:
    """Return the number of the cell that IPython is running, or None outside IPython."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell.execution_count if shell else None


def _replace_or_append(measures: list[M], new: M) -> list[M]:
    """A replacement keeps its place, because a scorer can read the scores of those before it."""
    by_name = {measure.name: measure for measure in measures}
    by_name[new.name] = new
    return list(by_name.values())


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
    holdout: float | None = None,
    version: str | int = "",
    slice: str | None = None,
) -> Any:
    """Make an eval of a function, sync or async, that runs the system under test.

    Its parameters bind by name to case fields, matrix axes, fixtures, and `case`, `trial` and `sandbox`. A trial errors
    if the system carries on after a failed model call; to test an outage on purpose, set `allow_failed_calls`.
    `holdout=0.3` sets that share of the cases aside, to show whether a gain holds on cases that nobody tuned for.
    `slice` names a case field, such as "tags", for each of whose values the summary gives the pass rate. Change
    `version` when results stop being comparable for a reason that the eval's own code does not show.
    """

    def define(function: Callable[..., Any]) -> Eval:
        call = UserFunction(function, "eval", name)
        error_prefix = f"{call}: "

        # These options are also settings, and are validated in the same way.
        options = {"repeats": repeats, "timeout": timeout, "fail_under": fail_under, "outputs": outputs}
        given_options = {key: value for key, value in options.items() if value is not None}
        validated = decode_options(given_options, Settings, error_prefix)
        failure_types = _parse_failure_types(failures, error_prefix)
        if not isinstance(allow_failed_calls, bool):
            raise UsageError(f"{error_prefix}allow_failed_calls= takes True or False, not {allow_failed_calls!r}")
        if holdout is not None and not _is_valid_holdout(holdout):
            raise UsageError(f"{error_prefix}holdout= is a share of the cases under 1, such as 0.3, not {holdout!r}")
        if not isinstance(version, str | int):
            raise UsageError(f'{error_prefix}version= takes text or a whole number, such as "2", not {version!r}')
        if slice is not None and not isinstance(slice, str):
            raise UsageError(f'{error_prefix}slice= names one field of the cases, such as "tags", not {slice!r}')

        caller = _find_caller()
        module_globals = _find_owning_module(caller)
        function_globals = getattr(inspect.unwrap(function), "__globals__", {})
        file = Path(module_globals["__file__"]).resolve() if "__file__" in module_globals else None
        new_eval = Eval(
            name=call.name,
            call=call,
            file=file,
            namespaces=[module_globals, function_globals, caller.f_locals],
            cases=case_source(cases),
            matrix=matrix,
            grading=grading,
            tags=to_jsonable([tags] if isinstance(tags, str) else [str(tag) for tag in tags]),
            suite=to_jsonable(str(suite)),
            repeats=None if repeats is None else validated.repeats,
            timeout=None if timeout is None else validated.timeout,
            sandbox=sandbox,
            cluster=cluster,
            holdout=float(holdout) if holdout else None,
            fail_under=parse_thresholds(validated.fail_under) or None,
            failures=failure_types,
            skip="skipped" if skip is True else str(skip or ""),
            clock=UserFunction(clock, "clock", "clock") if callable(clock) else clock,
            mocks=dict(mocks or {}),
            outputs=validated.outputs,
            allow_failed_calls=allow_failed_calls,
            version=to_jsonable(str(version)),
            slice=slice,
        )
        module_globals.setdefault(MODULE_EVALS, []).append(new_eval)
        return new_eval

    return define if function is None else define(function)


def _is_valid_holdout(holdout: object) -> bool:
    return isinstance(holdout, int | float) and 0 <= holdout < 1


def _parse_failure_types(failures: Any, error_prefix: str) -> tuple[type[BaseException], ...]:
    types = tuple(failures) if isinstance(failures, Iterable) else (failures,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        raise UsageError(f"{error_prefix}failures= takes exception types, such as [ValueError]")
    return types


def _find_caller() -> FrameType:
    """Return the frame that used the decorator, which is the first one outside this module."""
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return frame


def _find_owning_module(caller: FrameType) -> dict[str, Any]:
    """Return the globals of the module that a new eval belongs to.

    An eval file may make its evals through a helper in another module. They belong to the file that is being loaded.
    """
    frame: FrameType | None = caller
    while frame is not None:
        if frame.f_code.co_name == "<module>" and MODULE_EVALS in frame.f_globals:
            if frame.f_globals.get(MODULE_IS_LOADING):
                return frame.f_globals
            break
        frame = frame.f_back
    return caller.f_globals
