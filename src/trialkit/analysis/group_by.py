"""`--group-by`, of trials and of runs."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial, TrialFilter
from trialkit.analysis.variant_summary import PASSES
from trialkit.errors import UsageError
from trialkit.records.run_summaries import Estimate, RunSummary, VariantSummary
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.jsonable import canonical_json

Row = dict[str, Any]


def group_trials(trials: Iterable[FoundTrial], keys: list[str]) -> list[Row]:
    """Counts and means for each combination of the keys' values. Trials of one case are averaged first."""
    heads: dict[str, Row] = {}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    values: defaultdict[str, dict[str, dict[Any, list[float]]]] = defaultdict(dict)
    for found in trials:
        brief = found.summary
        passed = {"pass_rate": PASSES[brief.status]} if brief.status in PASSES else {}
        for each in product(*(_trial_values(found, key) for key in keys)):
            heads.setdefault(group := canonical_json(each), dict(zip(keys, each, strict=True)))
            counts[group][brief.status] += 1
            for measure, value in (passed | brief.scores).items():
                values[group].setdefault(measure, {}).setdefault((found.eval, found.case_id), []).append(value)
    known = "eval, suite, variant, case, tag, status, repeat, run, an axis, a label or a case's field"
    _refuse_unknown(keys, heads.values(), known)
    rows = []
    for group, head in heads.items():
        means = {name: statistics.fmean(map(statistics.fmean, cases.values())) for name, cases in values[group].items()}
        totals = {"trials": counts[group].total()} | {status: counts[group][status] for status in TRIAL_STATUSES}
        rows.append(_joined(head, totals | {"pass_rate": means.pop("pass_rate", None), "scores": means}))
    return rows


def _trial_values(found: FoundTrial, key: str) -> list[Any]:
    """One value, but for `tag`: a trial counts under each of its eval's and its case's tags."""
    info = found.run.evals[found.place.eval]
    own: Row = {"eval": found.eval, "variant": found.variant, "case": found.case_id, "status": found.summary.status}
    own |= {"repeat": found.summary.repeat, "run": found.run.id} | ({"suite": info.suite} if info.suite else {})
    if key in (known := found.run.labels | own | found.variant):
        return [known[key]]
    case = found.case()
    if key == "tag" and case.get(key) is None:
        return list(dict.fromkeys(filter(None, [*info.tags, *case.tags]))) or [None]
    return [case.get(key)]


def _joined(head: Row, figures: Row) -> Row:
    """A key that has the name of a figure, such as a case's field `passed`, is given as `by.passed`."""
    return {f"by.{key}" if key in figures else key: value for key, value in head.items()} | figures


class _Attempt(NamedTuple):
    mean: float | None
    finished: bool
    dataset: str


def group_runs(runs: Iterable[tuple[Run, RunSummary]], keys: list[str], wanted: TrialFilter) -> list[Row]:
    """For each group, wanted eval and variant, and measure: how its mean varies over the runs, which are its attempts.

    Runs come newest first. In a group, a run and its rescores are one attempt, and the newest speaks for it. Runs of
    different projects are never attempts at one thing, even where their evals have one name.
    """
    heads: dict[str, Row] = {}
    attempts: defaultdict[str, list[_Attempt]] = defaultdict(list)
    runs = list(runs)
    several_projects = len({run.project for run, _ in runs}) > 1
    origins: dict[str, str] = {}
    for run, _ in reversed(runs):
        origins[run.id] = origins.get(run.rescored or "", run.rescored or run.id)
    speakers: dict[str, str] = {}
    for run, summary in runs:
        own: Row = {"status": run_status(run, summary), "project": run.project or None, "run": run.id}
        own |= {"branch": run.git and run.git.branch, "commit": run.git and run.git.commit}
        datasets = {info.name: info.dataset for info in run.evals}
        for tally in summary.results:
            result = {"eval": tally.eval, "variant": tally.variant}
            known = own | run.labels | result | {"suite": tally.suite or None} | tally.variant
            group = {key: known.get(key) for key in (*keys, *["project"] * several_projects)} | result
            speaks = speakers.setdefault(canonical_json([group, origins[run.id]]), run.id) == run.id
            if not (speaks and wanted.covers(tally.eval, tally.variant)):
                continue
            finished = not tally.counts["cancelled"]
            for measure, estimate in _estimates(tally).items():
                heads.setdefault(key := canonical_json([group, measure]), group | {"measure": measure})
                attempts[key].append(_Attempt(estimate.mean, finished, datasets[tally.eval]))
    _refuse_unknown(keys, heads.values(), "a label, an axis, eval, suite, status, project, branch or commit")
    return [_joined(head, _spread(attempts[key])) for key, head in heads.items()]


def run_status(run: Run, summary: RunSummary) -> str:
    return "running" if run.state == "running" else summary.status


def _estimates(tally: VariantSummary) -> dict[str, Estimate]:
    return {"pass_rate": tally.pass_rate, **tally.scores, **tally.aggregates, **tally.metrics}


def _spread(attempts: list[_Attempt]) -> Row:
    """A run that did not finish, or that has no value, is counted, and its mean is left out."""
    known = [each.mean for each in attempts if each.finished and each.mean is not None]
    return {
        "runs": len(attempts),
        "unfinished": len(attempts) - len(known),
        "mean": statistics.fmean(known) if known else None,
        "min": min(known, default=None),
        "max": max(known, default=None),
        "stdev": statistics.stdev(known) if len(known) > 1 else None,
        "same_cases": len({each.dataset for each in attempts}) == 1,
    }


def _refuse_unknown(keys: list[str], heads: Iterable[Row], known: str) -> None:
    for key in keys if (heads := list(heads)) else ():
        if all(head[key] is None for head in heads):
            raise UsageError(f'--group-by {key}: nothing has a "{key}". Group by {known}.')
