"""Calls an eval's aggregates on a variant's trials, and on resamples of them for their intervals."""

import inspect
import math
import sys
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from itertools import groupby
from numbers import Real
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple, get_args

from trialkit.analysis.running_means import cluster_of
from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.evals.tracebacks import failure_of
from trialkit.masking.reversible import why_masked
from trialkit.records.cases import Case, Variant, find_field
from trialkit.records.run_summaries import AggregateResults, Estimate
from trialkit.records.scores import Score
from trialkit.records.trials import GradedTrial
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS, draw_resamples, percentile_interval
from trialkit.tracing.bridge import wait
from trialkit.values.convert import convert
from trialkit.values.jsonable import copy_jsonable, digest, to_jsonable

_RESAMPLED_TRIALS = 500_000  # In all the resamples together, which bounds the time.
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 100, 1000


class Finished(NamedTuple):
    """An entry of an aggregate's `trials`."""

    case: dict[str, Any]
    case_id: str
    repeat: int
    status: str
    output: Any
    scores: dict[str, float]
    metrics: dict[str, float]
    returned: bool

    def __getitem__(self, key: Any) -> Any:
        """By name too, as the dicts of `run.trials()` are read."""
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


def aggregate(
    resolved: ResolvedEval,
    variant: Variant,
    results: Iterable[tuple[Case, GradedTrial]],
    planned: int,
    masked: Collection[str] = (),
) -> AggregateResults:
    """Once `results` have been read, `masked` holds the parameters whose values still have a mask for a secret."""
    calls = resolved.eval.aggregates
    table = _Table(results, resolved.eval.cluster, {name for call in calls.values() for name in call.parameters})
    made = AggregateResults(units=digest(sorted(set(table.case_ids))))
    for name, call in calls.items():
        if parameter := next((each for each in call.parameters if each in masked), None):
            made.errors[name] = f"was not called: {why_masked(parameter)}"
            continue
        try:
            _measure(made, _Aggregate(call, resolved, variant, table), planned)
        except _Overdue:
            made.errors[name] = f"did not return within the timeout, {resolved.timeout:g} s"
        except (Exception, SystemExit) as error:
            failure = failure_of(error, "system")
            made.errors[name] = f"raised {failure}{failure.where and ' at '}{failure.where}"
    return made


class _Table:
    """A row for each finished trial, with a column for each name that an aggregate asks for, and no more."""

    def __init__(self, results: Iterable[tuple[Case, GradedTrial]], cluster: str | None, names: set[str]) -> None:
        self.case_ids: list[str] = []
        self.returned = bytearray()
        self.scores: set[str] = set()
        columns: dict[str, list[Any]] = {name: [] for name in names}
        bound, self._units = {"trials", "output", "case"}, list[str]()
        for case, result in results:
            if result.status not in ("cancelled", "skipped"):
                trial = _finished(case, result)
                own = {"trials": trial, "output": trial.output, "case": case.fields}
                for name, column in columns.items():
                    column.append(own[name] if name in own else case.get(name))
                bound.update(name for name in names - bound if find_field(name, case.fields))
                self.case_ids.append(case.id)
                self.returned.append(trial.returned)
                self.scores.update(trial.scores)
                self._units.append(sys.intern(cluster_of(case, cluster)) if cluster else case.id)
        self.columns = {name: column for name, column in columns.items() if name in bound}

    def by_unit(self, only_returned: bool) -> tuple[Sequence[int], Sequence[int]]:
        """The rows in the order of their units' names, and where each unit starts among them. Then comes the end."""
        rows, starts, name_of = array("I"), array("I", [0]), self._units.__getitem__
        for _, unit in groupby(sorted(range(len(self._units)), key=name_of), name_of):
            rows.extend(row for row in unit if self.returned[row] or not only_returned)
            starts.append(len(rows))
        return rows, starts


def _finished(case: Case, result: GradedTrial) -> Finished:
    trial, scores = (
        result.trial,
        {m: grade.value for m, grade in result.effective_grades.items() if grade.value is not None},
    )
    metrics, returned = {name: metric.value for name, metric in trial.metrics.items()}, trial.ended == "returned"
    return Finished(case.fields, case.id, trial.repeat, result.status, trial.output, scores, metrics, returned)


class _Aggregate:
    """An aggregate with its arguments laid out by unit, so that a resample only joins slices."""

    def __init__(self, call: UserFunction, resolved: ResolvedEval, variant: Variant, table: _Table) -> None:
        self.call, self.table, self.timeout = call, table, resolved.timeout
        self.rows, starts = table.by_unit(only_returned="trials" not in call.parameters)
        self.units = len(starts) - 1
        self._axes = {name: resolved.matrix.value(name, variant[name]) for name in call.parameters if name in variant}
        self._lists: dict[str, tuple[list[Any], Sequence[int]]] = {}
        for name in call.parameters.keys() & table.columns.keys():
            rows, starts = table.by_unit(only_returned=name != "trials")
            self._lists[name] = [self._entry(name, table.columns[name][row]) for row in rows], starts
        self.since = monotonic()
        """When its latest call began."""

    def _entry(self, name: str, data: Any) -> Any:
        if name == "trials":
            return data._replace(case=copy_jsonable(data.case), output=copy_jsonable(data.output))
        return convert(copy_jsonable(data), next(iter(get_args(self.call.parameters[name].annotation)), Any))

    def __call__(self, drawn: Sequence[int]) -> tuple[dict[str, float], dict[str, Any]]:
        """Its numbers and its other values, by name."""
        lists = {
            name: [entry for unit in drawn for entry in entries[starts[unit] : starts[unit + 1]]]
            for name, (entries, starts) in self._lists.items()
        }
        self.since = monotonic()
        value = self.call.function(**lists, **self._axes)
        value = wait(value) if inspect.isawaitable(value) else value
        named = value if isinstance(value, Mapping) else {self.call.name: value}
        numbers = {str(name): float(each) for name, each in named.items() if isinstance(each, Real | Score)}
        if not named or any(each is None for each in named.values()) or not all(map(math.isfinite, numbers.values())):
            raise ValueError(f"it gave {value!r:.80}, and a measure is a finite number")
        return numbers, {str(name): each for name, each in named.items() if str(name) not in numbers}


class _Overdue(Exception):
    pass


def _called(aggregate: _Aggregate) -> tuple[dict[str, float], dict[str, Any], list[dict[str, float]]]:
    """Its numbers, its other values and its replicates. On a thread, which is abandoned if one call is overdue."""
    outcome = Future[tuple[dict[str, float], dict[str, Any], list[dict[str, float]]]]()

    def work() -> None:
        try:
            numbers, details = aggregate(range(aggregate.units))
            outcome.set_result((numbers, details, _replicates(aggregate) if numbers else []))
        except BaseException as error:
            outcome.set_exception(error)

    thread = Thread(target=copy_context().run, args=[work], name="trialkit-step", daemon=True)
    thread.start()
    while not outcome.done():
        if (left := aggregate.timeout - (monotonic() - aggregate.since)) <= 0 < aggregate.timeout:
            raise _Overdue
        thread.join(left if aggregate.timeout else None)
    return outcome.result()


def _measure(made: AggregateResults, aggregate: _Aggregate, planned: int) -> None:
    table, trials = aggregate.table, len(aggregate.rows)
    if not trials:
        made.measures[aggregate.call.name] = Estimate(missing=planned)
        return
    numbers, details, replicates = _called(aggregate)
    if taken := numbers.keys() & {"pass_rate", *made.measures, *table.scores}:
        raise ValueError(f'it gave "{taken.pop()}", which is the name of another measure')
    made.details.update(to_jsonable(details))
    cases = len({table.case_ids[row] for row in aggregate.rows})
    for name, value in numbers.items():
        made.replicates[name] = [replicate.get(name) for replicate in replicates]
        known = [each for each in made.replicates[name] if each is not None]
        low, high, stderr = percentile_interval(known) if len(set(known)) > 1 else (None, None, None)
        interval = (low, high) if low != high else (None, None)
        made.measures[name] = Estimate(value, *interval, stderr, cases, planned - trials)


def _replicates(aggregate: _Aggregate) -> list[dict[str, float]]:
    if aggregate.units < MIN_BOOTSTRAP_UNITS:
        return []
    replicates: list[dict[str, float]] = []
    count = max(_FEWEST_RESAMPLES, min(_MOST_RESAMPLES, _RESAMPLED_TRIALS // len(aggregate.rows)))
    for drawn in draw_resamples(aggregate.units, count):
        replicates.append({})
        with suppress(Exception):  # A resample may lack a class that the aggregate divides by.
            replicates[-1] = aggregate(drawn)[0]
    return replicates
