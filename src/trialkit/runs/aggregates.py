"""Calls an eval's aggregates on a variant's trials, and on bootstrap resamples of them for confidence intervals."""

import inspect
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from numbers import Real
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple, get_args

from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.evals.tracebacks import build_failure
from trialkit.masking.reversible import explain_masked_parameter
from trialkit.records.cases import Case, Variant
from trialkit.records.run_summaries import AggregateResults, Estimate
from trialkit.records.scores import Score
from trialkit.records.trials import GradedTrial
from trialkit.runs.aggregate_inputs import TrialTable
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS, draw_resamples, percentile_interval
from trialkit.tracing.bridge import wait
from trialkit.values.cells import convert_cell
from trialkit.values.convert import convert
from trialkit.values.jsonable import copy_jsonable, digest, to_jsonable

_MAX_RESAMPLED_TRIALS = 500_000  # In all the resamples together, which bounds the time.
_MIN_RESAMPLES = 100
_MAX_RESAMPLES = 1000


class _Values(NamedTuple):
    """What one call of an aggregate returned, by name."""

    measures: dict[str, float]
    details: dict[str, Any]
    """The values that are not numbers. They are only shown."""


_Replicates = list[dict[str, float]]
"""The measures of each resample."""


class _TimedOut(Exception):
    """One call of an aggregate took longer than the eval's timeout."""


def compute_aggregates(
    resolved: ResolvedEval,
    variant: Variant,
    trials: Iterable[tuple[Case, GradedTrial]],
    planned_trials: int,
    masked_parameters: Collection[str] = (),
) -> AggregateResults:
    """Call each of the eval's aggregates. One that fails is recorded as an error, and the others still run.

    `masked_parameters` names the values that still hold a mask in place of a secret. Reading `trials` fills it in.
    """
    calls = resolved.eval.aggregates
    parameters = {name for call in calls.values() for name in call.parameters}
    table = TrialTable(trials, resolved.eval.cluster, parameters)
    # `units` identifies the cases, so that a comparison can tell whether two runs drew the same resamples.
    results = AggregateResults(units=digest(sorted(set(table.case_ids))))
    for name, call in calls.items():
        masked = [parameter for parameter in call.parameters if parameter in masked_parameters]
        if masked:
            results.errors[name] = f"was not called: {explain_masked_parameter(masked[0])}"
            continue
        try:
            _add_estimates(results, _BoundAggregate(call, resolved, variant, table), planned_trials)
        except _TimedOut:
            results.errors[name] = f"did not return within the timeout, {resolved.timeout:g} s"
        except (Exception, SystemExit) as error:
            failure = build_failure(error, "system")
            location = f" at {failure.where}" if failure.where else ""
            results.errors[name] = f"raised {failure}{location}"
    return results


class _BoundAggregate:
    """An aggregate with its arguments converted and sorted by unit, so that a resample only has to join slices."""

    def __init__(self, call: UserFunction, resolved: ResolvedEval, variant: Variant, table: TrialTable) -> None:
        self.call = call
        self.table = table
        self.timeout = resolved.timeout
        # `trials` has every finished trial. The other lists have only those that returned an output.
        self.rows, starts = table.group_by_unit(only_returned="trials" not in call.parameters)
        self.unit_count = len(starts) - 1

        self._axis_arguments = {}
        self._list_arguments: dict[str, tuple[list[Any], Sequence[int]]] = {}
        for name in call.parameters:
            if name in variant:
                self._axis_arguments[name] = resolved.matrix.value(name, variant[name])
            if name in table.columns:
                rows, starts = table.group_by_unit(only_returned=name != "trials")
                items = [self._convert_item(name, table.columns[name][row]) for row in rows]
                self._list_arguments[name] = (items, starts)
        self.last_call_started = monotonic()

    def evaluate(self, units: Sequence[int]) -> _Values:
        """Call the aggregate on the trials of these units. In a resample, a unit may be listed more than once."""
        arguments = {}
        for name, (items, starts) in self._list_arguments.items():
            selected = []
            for unit in units:
                selected += items[starts[unit] : starts[unit + 1]]
            arguments[name] = selected

        self.last_call_started = monotonic()
        returned = self.call.function(**arguments, **self._axis_arguments)
        if inspect.isawaitable(returned):
            returned = wait(returned)
        return _parse_returned(returned, self.call.name)

    def _convert_item(self, name: str, data: Any) -> Any:
        if name == "trials":
            return data._replace(case=copy_jsonable(data.case), output=copy_jsonable(data.output))
        type_arguments = get_args(self.call.parameters[name].annotation)  # For list[X], this is (X,).
        item_type = type_arguments[0] if type_arguments else Any
        if name == "output":
            return convert(copy_jsonable(data), item_type)
        return convert_cell(copy_jsonable(data), item_type)


def _parse_returned(returned: Any, aggregate_name: str) -> _Values:
    by_name = returned if isinstance(returned, Mapping) else {aggregate_name: returned}
    values = _Values({}, {})
    for name, value in by_name.items():
        if isinstance(value, Real | Score):
            values.measures[str(name)] = float(value)
        else:
            values.details[str(name)] = value

    has_none = any(value is None for value in values.details.values())
    all_finite = all(math.isfinite(value) for value in values.measures.values())
    if not by_name or has_none or not all_finite:
        raise ValueError(f"it gave {returned!r:.80}, and a measure is a finite number")
    return values


def _add_estimates(results: AggregateResults, aggregate: _BoundAggregate, planned_trials: int) -> None:
    if not aggregate.rows:
        results.measures[aggregate.call.name] = Estimate(missing=planned_trials)
        return
    values, replicates = _evaluate_with_timeout(aggregate)
    clashes = values.measures.keys() & {"pass_rate", *results.measures, *aggregate.table.score_names}
    if clashes:
        raise ValueError(f'it gave "{clashes.pop()}", which is the name of another measure')

    results.details.update(to_jsonable(values.details))
    case_count = len({aggregate.table.case_ids[row] for row in aggregate.rows})
    missing = planned_trials - len(aggregate.rows)
    for name, value in values.measures.items():
        results.replicates[name] = [replicate.get(name) for replicate in replicates]
        low, high, stderr = _bootstrap_interval(results.replicates[name])
        results.measures[name] = Estimate(value, low, high, stderr, case_count, missing)


def _bootstrap_interval(replicates: Sequence[float | None]) -> tuple[float | None, float | None, float | None]:
    """Return the interval's ends and the standard error. Equal ends would claim certainty, so they become None."""
    known = [value for value in replicates if value is not None]
    if len(set(known)) <= 1:
        return None, None, None
    low, high, stderr = percentile_interval(known)
    if low == high:
        return None, None, stderr
    return low, high, stderr


def _evaluate_with_timeout(aggregate: _BoundAggregate) -> tuple[_Values, _Replicates]:
    """Evaluate the whole sample and the resamples on a thread, which is abandoned if any one call takes too long."""
    future: Future[tuple[_Values, _Replicates]] = Future()

    def evaluate() -> None:
        try:
            values = aggregate.evaluate(range(aggregate.unit_count))
            replicates = _evaluate_resamples(aggregate) if values.measures else []
            future.set_result((values, replicates))
        except BaseException as error:
            future.set_exception(error)

    thread = Thread(target=copy_context().run, args=[evaluate], name="trialkit-step", daemon=True)
    thread.start()
    if not aggregate.timeout:
        thread.join()
    while not future.done():
        seconds_left = aggregate.last_call_started + aggregate.timeout - monotonic()
        if seconds_left <= 0:
            raise _TimedOut
        thread.join(seconds_left)
    return future.result()


def _evaluate_resamples(aggregate: _BoundAggregate) -> _Replicates:
    if aggregate.unit_count < MIN_BOOTSTRAP_UNITS:
        return []
    affordable = _MAX_RESAMPLED_TRIALS // len(aggregate.rows)
    resample_count = max(_MIN_RESAMPLES, min(_MAX_RESAMPLES, affordable))
    replicates = []
    for units in draw_resamples(aggregate.unit_count, resample_count):
        try:
            replicates.append(aggregate.evaluate(units).measures)
        except Exception:  # A resample may lack a class that the aggregate divides by.
            replicates.append({})
    return replicates
