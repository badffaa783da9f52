"""`--group-by`, of trials and of runs."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from trialkit.analysis.queries import Found
from trialkit.analysis.tally import DECIDED
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.core.summaries import Summary
from trialkit.core.trials import STATUSES
from trialkit.core.values import canonical

Row = dict[str, Any]


def group_trials(trials: Iterable[Found], keys: list[str]) -> list[Row]:
    """Counts and means for each combination of the keys' values. Trials of one case are averaged first."""
    heads: dict[str, Row] = {}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    values: defaultdict[str, dict[str, dict[Any, list[float]]]] = defaultdict(dict)
    for found in trials:
        head, brief = {key: _trial_key(found, key) for key in keys}, found.brief
        heads.setdefault(group := canonical(head), head)
        counts[group][brief.status] += 1
        passed = {"pass_rate": float(brief.status == "passed")} if brief.status in DECIDED else {}
        for measure, value in (passed | brief.scores).items():
            values[group].setdefault(measure, {}).setdefault((found.eval, found.case_id), []).append(value)
    _refuse_unknown(
        keys, heads.values(), "eval, variant, case, status, repeat, run, an axis, a label or a case's field"
    )
    rows = []
    for group, head in heads.items():
        means = {name: statistics.fmean(map(statistics.fmean, cases.values())) for name, cases in values[group].items()}
        totals = {"trials": counts[group].total()} | {status: counts[group][status] for status in STATUSES}
        rows.append(head | totals | {"pass_rate": means.pop("pass_rate", None), "scores": means})
    return rows


def _trial_key(found: Found, key: str) -> Any:
    own: Row = {"eval": found.eval, "variant": found.variant, "case": found.case_id, "status": found.brief.status}
    own |= {"repeat": found.brief.repeat, "run": found.run.id, "suite": found.run.evals[found.place.eval].suite}
    known = found.run.labels | own | found.variant
    return known[key] if key in known else found.case().get(key)


def group_runs(runs: Iterable[tuple[Run, Summary]], keys: list[str]) -> list[Row]:
    """For each group, eval, variant and measure: how its mean varies over the runs, which are its attempts."""
    heads: dict[str, Row] = {}
    means: defaultdict[str, list[float | None]] = defaultdict(list)
    for run, summary in runs:
        own: Row = {"status": summary.status, "project": run.project or None}
        own |= {"branch": run.git and run.git.branch, "commit": run.git and run.git.commit}
        for tally in summary.results:
            result = {"eval": tally.eval, "variant": tally.variant}
            known = own | run.labels | result | tally.variant
            for measure, estimate in {
                "pass_rate": tally.pass_rate,
                **tally.scores,
                **tally.aggregates,
                **tally.metrics,
            }.items():
                head = {key: known.get(key) for key in keys} | result | {"measure": measure}
                heads.setdefault(canonical(head), head)
                means[canonical(head)].append(None if tally.counts["cancelled"] else estimate.mean)
    _refuse_unknown(keys, heads.values(), "a label, an axis, eval, status, project, branch or commit")
    return [head | _spread(means[group]) for group, head in heads.items()]


def _spread(means: list[float | None]) -> Row:
    """A run that did not finish is counted, and its mean is left out."""
    known = [mean for mean in means if mean is not None]
    return {
        "runs": len(means),
        "unfinished": len(means) - len(known),
        "mean": statistics.fmean(known) if known else None,
        "min": min(known, default=None),
        "max": max(known, default=None),
        "stdev": statistics.stdev(known) if len(known) > 1 else None,
    }


def _refuse_unknown(keys: list[str], heads: Iterable[Row], known: str) -> None:
    for key in keys if (heads := list(heads)) else ():
        if all(head[key] is None for head in heads):
            raise UsageError(f'--group-by {key}: nothing has a "{key}". Group by {known}.')
