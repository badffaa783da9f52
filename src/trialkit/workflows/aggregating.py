"""Calls an eval's aggregates on a variant's trials, and on resamples of them for their intervals."""

import inspect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, get_args

from trialkit.analysis.running_means import cluster_of
from trialkit.core.cases import Case, Variant, field_named
from trialkit.core.convert import convert
from trialkit.core.scores import Score
from trialkit.core.summaries import Aggregated, Estimate
from trialkit.core.trials import Result
from trialkit.core.values import digest, fresh, plain
from trialkit.evals.parameters import Bound
from trialkit.evals.tracebacks import failure_of
from trialkit.evals.wiring import Wired
from trialkit.stats.bootstrap import percentiles, resamples
from trialkit.tracing.bridge import wait

_RESAMPLED_TRIALS = 500_000  # In all the resamples together, which bounds the time.
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 100, 1000
_FEWEST_UNITS = 5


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


def aggregate(wired: Wired, variant: Variant, results: Iterable[tuple[Case, Result]], planned: int) -> Aggregated:
    by_unit: defaultdict[str, list[Finished]] = defaultdict(list)
    for case, result in results:
        if result.status not in ("cancelled", "skipped"):
            by_unit[cluster_of(case, wired.eval.cluster)].append(_finished(case, result))
    units = [by_unit[name] for name in sorted(by_unit)]
    made = Aggregated(units=digest(sorted({trial.case_id for unit in units for trial in unit})))
    for name, call in wired.eval.aggregates.items():
        try:
            _measure(made, _Aggregate(call, wired, variant, units), planned)
        except (Exception, SystemExit) as error:
            failure = failure_of(error, "system")
            made.errors[name] = f"raised {failure}{failure.where and ' at '}{failure.where}"
    return made


def _finished(case: Case, result: Result) -> Finished:
    trial, scores = result.trial, {m: grade.value for m, grade in result.standing.items() if grade.value is not None}
    metrics, returned = {name: metric.value for name, metric in trial.metrics.items()}, trial.ended == "returned"
    return Finished(case.fields, case.id, trial.repeat, result.status, trial.output, scores, metrics, returned)


class _Aggregate:
    """An aggregate with its arguments laid out by unit, so that a resample only joins lists."""

    def __init__(self, call: Bound, wired: Wired, variant: Variant, units: list[list[Finished]]) -> None:
        self.call = call
        self.units = units if "trials" in call.parameters else [[t for t in unit if t.returned] for unit in units]
        self._axes = {name: wired.grid.value(name, variant[name]) for name in call.parameters if name in variant}
        self._lists = {
            name: [[self._entry(name, t) for t in unit if t.returned or name == "trials"] for unit in units]
            for name in call.parameters
            if name in ("trials", "output", "case") or any(field_named(name, t.case) for u in units for t in u)
        }

    def _entry(self, name: str, trial: Finished) -> Any:
        if name == "trials":
            return trial._replace(case=fresh(trial.case), output=fresh(trial.output))
        parameter, field = self.call.parameters[name], field_named(name, trial.case)
        data = trial.output if name == "output" else trial.case if name == "case" else trial.case.get(field or "")
        return convert(fresh(data), next(iter(get_args(parameter.annotation)), Any))

    def __call__(self, drawn: Iterable[int]) -> tuple[dict[str, float], dict[str, Any]]:
        """Its numbers and its other values, by name."""
        lists = {name: [entry for unit in drawn for entry in units[unit]] for name, units in self._lists.items()}
        value = self.call.function(**lists, **self._axes)
        value = wait(value) if inspect.isawaitable(value) else value
        named = value if isinstance(value, Mapping) else {self.call.name: value}
        numbers = {str(name): float(each) for name, each in named.items() if isinstance(each, Real | Score)}
        if not named or any(each is None for each in named.values()) or not all(map(math.isfinite, numbers.values())):
            raise ValueError(f"it gave {value!r:.80}, and a measure is a finite number")
        return numbers, {str(name): each for name, each in named.items() if str(name) not in numbers}


def _measure(made: Aggregated, aggregate: _Aggregate, planned: int) -> None:
    trials = [trial for unit in aggregate.units for trial in unit]
    if not trials:
        made.measures[aggregate.call.name] = Estimate(missing=planned)
        return
    numbers, details = aggregate(range(len(aggregate.units)))
    if taken := numbers.keys() & {"pass_rate", *made.measures, *(name for trial in trials for name in trial.scores)}:
        raise ValueError(f'it gave "{taken.pop()}", which is the name of another measure')
    made.details.update(plain(details))
    replicates = _replicates(aggregate, len(trials)) if numbers else []
    for name, value in numbers.items():
        made.replicates[name] = [replicate.get(name) for replicate in replicates]
        known = [each for each in made.replicates[name] if each is not None]
        low, high, stderr = percentiles(known) if len(set(known)) > 1 else (None, None, None)
        interval = (low, high) if low != high else (None, None)
        made.measures[name] = Estimate(
            value, *interval, stderr, len({t.case_id for t in trials}), planned - len(trials)
        )


def _replicates(aggregate: _Aggregate, trials: int) -> list[dict[str, float]]:
    if len(aggregate.units) < _FEWEST_UNITS:
        return []
    replicates: list[dict[str, float]] = []
    count = max(_FEWEST_RESAMPLES, min(_MOST_RESAMPLES, _RESAMPLED_TRIALS // trials))
    for drawn in resamples(len(aggregate.units), count):
        replicates.append({})
        with suppress(Exception):  # A resample may lack a class that the aggregate divides by.
            replicates[-1] = aggregate(drawn)[0]
    return replicates
