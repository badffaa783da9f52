"""Whether a run passes. Each threshold is judged twice: with all that is unknown in its favour, and against it."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import groupby
from operator import itemgetter

from trialkit.config.settings import Settings
from trialkit.errors import did_you_mean, quote_names
from trialkit.records.cases import format_variant
from trialkit.records.run_summaries import RunStatus, ThresholdCheck, VariantSummary
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.store.batches import Batch
from trialkit.values.text import pluralize

_ROUNDING = 1e-9

Bounds = tuple[float | None, float | None]
Range = tuple[float, float] | None
"""The least and the most that a trial's value can be. None if it has none on purpose."""
_PASS_RANGES: dict[str, Range] = {"passed": (1, 1), "failed": (0, 0), "skipped": None}


def measures_of(tally: VariantSummary) -> list[str]:
    return ["pass_rate", *tally.scores, *tally.aggregates, *tally.metrics]


def match_measures(name: str, measures: Iterable[str]) -> list[str]:
    """The measures that a name means: itself, or each of its cells in a grading matrix."""
    return [measure for measure in measures if name in (measure, measure.partition("[")[0])]


def gates(
    info: EvalInfo, tally: VariantSummary, thresholds: dict[str, float], trials: Callable[[], Iterable[Batch]]
) -> list[ThresholdCheck]:
    if tally.counts["skipped"] == tally.trials:
        return []
    return [
        _gate(measure, least, *_bounds(info, tally, measure, partial(_two_ways, info, trials)))
        for name, least in thresholds.items()
        for measure in match_measures(name, measures_of(tally)) or [name]
    ]


def _gate(measure: str, least: float, worst: float | None, best: float | None) -> ThresholdCheck:
    if worst is None or best is None:
        return ThresholdCheck(measure, least, worst, best, None)
    holds = (worst >= least - _ROUNDING, best >= least - _ROUNDING)
    return ThresholdCheck(measure, least, worst, best, holds[0] if holds[0] == holds[1] else None)


def _bounds(
    info: EvalInfo, tally: VariantSummary, measure: str, two_ways: Callable[[Callable[[TrialSummary], Range]], Bounds]
) -> Bounds:
    counts = tally.counts
    if measure == "pass_rate":
        if not (counts["errored"] or counts["unscored"] or counts["cancelled"]):
            return tally.pass_rate.mean, tally.pass_rate.mean
        return two_ways(_pass_range)
    if score := tally.scores.get(measure):
        if not score.missing:
            return score.mean, score.mean
        scorers = {scorer.name for scorer in info.scorers}
        valued = {_plain_name(name) for name, each in tally.scores.items() if each.n}
        return two_ways(lambda brief: _score_range(brief, measure, scorers, scorers - valued))
    # An aggregate or a metric has no range within which to bound what is missing.
    metric = tally.metrics.get(measure)
    other = tally.aggregates.get(measure) or (metric if metric and metric.better != "lower" else None)
    return (other.mean, other.mean) if other and other.missing <= counts["skipped"] else (None, None)


def _pass_range(brief: TrialSummary) -> Range:
    return _PASS_RANGES.get(brief.status, (0, 1))


def _score_range(brief: TrialSummary, measure: str, scorers: set[str], dict_scorers: set[str]) -> Range:
    """A score that is merely absent is unknown. It is left out only if it was skipped."""
    if measure in brief.scores:
        return brief.scores[measure], brief.scores[measure]
    if brief.status == "skipped" or measure in brief.skipped:
        return None
    if _plain_name(measure) not in scorers and _skipped_every_dict(brief, scorers, dict_scorers):
        return None
    return 0, 1


def _skipped_every_dict(brief: TrialSummary, scorers: set[str], dict_scorers: set[str]) -> bool:
    """A scorer that returns `tk.skip` in place of its dict skips all of its keys.

    Which scorer a key comes from is not recorded, so this holds only if no scorer gave the trial a dict.
    """
    given = {_plain_name(name) for name in brief.scores}
    skipped = {_plain_name(name) for name in brief.skipped}
    return bool(dict_scorers & skipped) and given <= scorers and not brief.scorer_errors


def _plain_name(measure: str) -> str:
    """Without its cell of a grading matrix."""
    return measure.partition("[")[0]


def _two_ways(
    info: EvalInfo, trials: Callable[[], Iterable[Batch]], range_of: Callable[[TrialSummary], Range]
) -> Bounds:
    """A trial that was planned and is not stored may be anything from 0 to 1."""
    worst, best, n, unseen, repeats = 0.0, 0.0, 0, info.cases, 0 if info.uneven else info.repeats
    for positions, briefs in trials():
        for _, case in groupby(zip(positions, map(range_of, briefs), strict=True), itemgetter(0)):
            low, high, known, absent = 0.0, 0.0, 0, repeats
            for _, span in case:
                absent -= 1
                if span:
                    low, high, known = low + span[0], high + span[1], known + 1
            if absent > 0:
                high, known = high + absent, known + absent
            if known:
                worst, best, n = worst + low / known, best + high / known, n + 1
            unseen -= 1
    if repeats:
        best, n = best + unseen, n + unseen
    return (worst / n, best / n) if n else (None, None)


def verdict(run: Run, tallies: list[VariantSummary], unaggregated: Collection[str]) -> tuple[RunStatus, list[str]]:
    """The run's status, and why it is not a pass. The `unaggregated` evals lack an aggregate's measures."""
    failures = [f"{file} did not load" for file in run.broken]
    failures += [_reason(tally, gate, True) for tally in tallies for gate in tally.gates if gate.holds is False]
    doubts = obstacles(run, tallies)
    doubts += [_reason(t, gate, t.eval not in unaggregated) for t in tallies for gate in t.gates if gate.holds is None]
    doubts += [_nothing_scored(tally) for tally in tallies if _passes_unscored(tally)]
    if run.state == "interrupted":
        return "interrupted", failures + doubts[:1]
    return "failed" if failures else "incomplete" if doubts else "passed", failures + doubts


def _passes_unscored(tally: VariantSummary) -> bool:
    """A threshold of 0, such as a benchmark's, holds even where no trial was scored."""
    if tally.counts["passed"] or tally.counts["failed"] or not tally.counts["unscored"]:
        return False
    return bool(tally.gates) and all(gate.measure == "pass_rate" and gate.holds for gate in tally.gates)


def _nothing_scored(tally: VariantSummary) -> str:
    return (
        f"{_place(tally)}: no trial was scored. Add a required scorer, give the manual grades that are due or, "
        "in a benchmark, give the tasks tests or pass --judge MODEL"
    )


def obstacles(run: Run, tallies: list[VariantSummary]) -> list[str]:
    """What keeps a run from passing, whatever its gates say."""
    errored, skipped, cancelled = (sum(t.counts[s] for t in tallies) for s in ("errored", "skipped", "cancelled"))
    trials, settings = sum(tally.trials for tally in tallies), Settings(max_errors=run.settings.get("max_errors", "2%"))
    reasons = list(run.faults)
    if cancelled:
        why = "the run is still going" if run.state == "running" else run.stopped
        reasons.append(f"{pluralize(cancelled, 'trial')} of {trials:,} did not finish{why and ': '}{why}")
    elif run.state == "running":
        reasons.append("the run is still going")
    # A failed score decides a trial's status, but must not hide another scorer's error.
    hidden = sum(tally.failed_with_scorer_errors for tally in tallies)
    if errored + hidden > settings.errors_allowed(trials - skipped):
        errors = []
        if errored:
            errors.append(f"{pluralize(errored, 'trial')} errored")
        if hidden:
            errors.append(f"a scorer raised in {pluralize(hidden, 'failed trial')}")
        reasons.append(f"{' and '.join(errors)}, which is over --max-errors {settings.max_errors}")
    if skipped == trials:
        reasons.append("every trial was skipped")
    return reasons


def _place(tally: VariantSummary) -> str:
    if tally.variant:
        return f"{tally.eval} ({format_variant(tally.variant)})"
    return tally.eval


def _reason(tally: VariantSummary, gate: ThresholdCheck, all_measured: bool) -> str:
    where = _place(tally)
    what, known = "the pass rate" if gate.measure == "pass_rate" else gate.measure, measures_of(tally)
    if gate.measure not in known and not all_measured:
        return f"{where}: {what} needs {gate.least:g}, and no aggregate has given it a value"
    if gate.measure not in known:
        hint = did_you_mean(gate.measure, known)
        return f'{where}: fail_under names "{gate.measure}", and the measures are {quote_names(known)}.{hint}'
    if gate.measure in tally.metrics and tally.metrics[gate.measure].better == "lower":
        return f"{where}: lower is better for {what}, so fail_under cannot gate it. Use tk.check."
    if gate.worst is None or gate.best is None:
        return f"{where}: {what} needs {gate.least:g}, and cannot be known while trials lack a value"
    if gate.holds is False:
        value = "at best " * (gate.best > gate.worst) + _below(gate.best, gate.least)
        return f"{where}: {what} is {value}, under {gate.least:g}"
    open_ = ", ".join(f"{tally.counts[s]:,} {s}" for s in ("errored", "unscored", "cancelled") if tally.counts[s])
    if not open_ and (score := tally.scores.get(gate.measure)):
        open_ = f"missing from {pluralize(score.missing, 'trial')}; to leave it out on purpose, give it as tk.skip(why)"
    between = f"between {_below(gate.worst, gate.least)} and {gate.best:.3g}"
    return f"{where}: {what} needs {gate.least:g}, and is {between}{f' ({open_})' if open_ else ''}"


def _below(value: float, least: float) -> str:
    """With enough digits to be seen to be under the threshold."""
    return next(text for digits in range(3, 18) if float(text := f"{value:.{digits}g}") < least)
