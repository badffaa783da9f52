"""Groups trials or runs for `--group-by`, and returns a row of statistics for each group."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial, TrialFilter, variants_agree
from trialkit.analysis.variant_summary import PASS_VALUES
from trialkit.errors import UsageError
from trialkit.records.cases import Variant
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.scores import Grade
from trialkit.records.stop_reasons import read_stop_reason
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.jsonable import canonical_json
from trialkit.views.measures import collect_measures

Row = dict[str, Any]

_TRIAL_KEYS_HELP = (
    "eval, suite, variant, case, tag, status, repeat, run, project, stop, an axis, a label or a case's field"
)
_RUN_KEYS_HELP = "a label, an axis, eval, suite, status, project, branch or commit"


class _TrialGroup:
    """The trials that have the same value for each key."""

    def __init__(self, key_values: Row) -> None:
        self.key_values = key_values
        self._counts: Counter[str] = Counter()
        # By measure, and then by eval and case id.
        self._values: defaultdict[str, dict[tuple[str, str], list[float]]] = defaultdict(dict)

    def add(self, found: FoundTrial) -> None:
        trial = found.summary
        self._counts[trial.status] += 1
        values = dict(trial.reported_scores)
        if found.grading:
            values = _name_without_axes(found, values, self.key_values.keys())
        if trial.status in PASS_VALUES:
            values.setdefault("pass_rate", PASS_VALUES[trial.status])
        for measure, value in values.items():
            self._values[measure].setdefault((found.eval, found.case_id), []).append(value)

    def to_row(self) -> Row:
        means = {}
        for measure, values_by_case in self._values.items():
            means[measure] = statistics.fmean(map(statistics.fmean, values_by_case.values()))
        columns: Row = {"trials": self._counts.total()}
        for status in TRIAL_STATUSES:
            columns[status] = self._counts[status]
        columns["pass_rate"] = means.pop("pass_rate", None)
        columns["scores"] = means
        return _build_row(self.key_values, columns)


def group_trials(trials: Iterable[FoundTrial], keys: list[str]) -> list[Row]:
    """Return counts and means for each combination of the keys' values. A case's trials are averaged first."""
    groups: dict[str, _TrialGroup] = {}
    for found in _split_by_grading(trials, keys):
        values_by_key = [_get_trial_values(found, key) for key in keys]
        for combination in product(*values_by_key):
            group_id = canonical_json(combination)
            if group_id not in groups:
                groups[group_id] = _TrialGroup(dict(zip(keys, combination, strict=True)))
            groups[group_id].add(found)
    _check_keys_exist(keys, [group.key_values for group in groups.values()], _TRIAL_KEYS_HELP)
    return [group.to_row() for group in groups.values()]


def _split_by_grading(trials: Iterable[FoundTrial], keys: list[str]) -> Iterator[FoundTrial]:
    """Yield each trial once for each value of the keys that are grading axes, with only that value's grades."""
    for found in trials:
        cells = {}
        for cell in found.run.evals[found.key.eval].grading:
            on_keys = {key: cell[key] for key in keys if key in cell and key not in found.variant}
            if on_keys and variants_agree(cell, found.grading or {}):
                cells[canonical_json(on_keys)] = on_keys
        if cells:
            yield from map(found.graded_with, cells.values())
        else:
            yield found


def _name_without_axes(found: FoundTrial, scores: dict[str, float], axes: Collection[str]) -> dict[str, float]:
    """Rename `fair[judge=small]` to `fair` in a group by `judge`, so that all the groups have the same columns."""
    short_names = {}
    for grade in found.result().grades:
        other_axes = {axis: label for axis, label in grade.grading.items() if axis not in axes}
        short_names[grade.measure] = Grade(grade.name, grading=other_axes).measure
    return {short_names.get(measure, measure): value for measure, value in scores.items()}


def _get_trial_values(found: FoundTrial, key: str) -> list[Any]:
    """Return a trial's value for a key. Only `tag` can have several: those of the trial's eval and of its case."""
    info = found.run.evals[found.key.eval]
    attributes: Row = {
        **found.run.labels,
        "eval": found.eval,
        "variant": found.variant,
        "case": found.case_id,
        "status": found.summary.status,
        "repeat": found.summary.repeat,
        "run": found.run.id,
    }
    if info.suite:
        attributes["suite"] = info.suite
    if key == "stop" and "agent" in found.variant:
        # Earlier releases kept the stop reason only in the full record.
        stop = found.summary.stop or read_stop_reason(found.result().trial)
        if stop:
            attributes["stop"] = stop
    if found.run.project:
        attributes["project"] = found.run.project
    attributes.update(found.grading or {})
    attributes.update(found.variant)
    if key in attributes:
        return [attributes[key]]

    case = found.case()
    if key == "tag" and case.get(key) is None:
        tags = [tag for tag in dict.fromkeys([*info.tags, *case.tags]) if tag]
        if tags:
            return tags
    return [case.get(key)]


class _RunMean(NamedTuple):
    """One run's result for one eval, variant and measure."""

    mean: float | None
    finished: bool
    dataset: str


def group_runs(runs: Iterable[tuple[Run, RunSummary]], keys: list[str], wanted: TrialFilter) -> list[Row]:
    """For each group, wanted eval, variant and measure, return how its mean varies over the runs.

    Pass the runs newest first. Within a group, a run and its rescores count once, as the newest of them. Runs of
    different projects are never in one group, even if their evals have the same name.
    """
    runs = list(runs)
    group_keys = list(keys)
    if len({run.project for run, _ in runs}) > 1:
        group_keys.append("project")
    original_ids = _find_original_ids([run for run, _ in runs])

    newest_ids: dict[str, str] = {}  # For each group and original run, the newest of that run and its rescores.
    key_values_by_row: dict[str, Row] = {}
    means_by_row: defaultdict[str, list[_RunMean]] = defaultdict(list)
    for run, summary in runs:
        infos = {info.name: info for info in run.evals}
        for result in summary.results:
            group = _get_run_group(run, summary, result, group_keys)
            newest_id = newest_ids.setdefault(canonical_json([group, original_ids[run.id]]), run.id)
            info = infos[result.eval]
            split = wanted.split_grading(info)
            if run.id != newest_id or split is None:
                continue
            on_run_axes, wanted_grading = split
            if not on_run_axes.matches_eval_and_variant(result.eval, result.variant):
                continue
            finished = not result.counts["cancelled"]
            for name, measure in collect_measures(result).items():
                grading = _find_grading(info, name)
                if not variants_agree(grading, wanted_grading):
                    continue
                measure_group = group | {key: grading[key] for key in keys if key in grading}
                row_id = canonical_json([measure_group, name])
                key_values_by_row.setdefault(row_id, measure_group | {"measure": name})
                means_by_row[row_id].append(_RunMean(measure.estimate.mean, finished, info.dataset))

    _check_keys_exist(keys, key_values_by_row.values(), _RUN_KEYS_HELP)
    return [_build_row(key_values_by_row[row_id], _summarise_means(means)) for row_id, means in means_by_row.items()]


def _find_grading(info: EvalInfo, measure: str) -> Variant:
    """Return the values of the grading axes that gave a measure. A scorer may use only some of the axes."""
    name, bracket, _ = measure.partition("[")
    if not bracket:
        return {}
    for cell in info.grading:
        for size in range(len(cell), 0, -1):
            for axes in combinations(cell, size):
                grading = {axis: cell[axis] for axis in axes}
                if Grade(name, grading=grading).measure == measure:
                    return grading
    return {}


def run_status(run: Run, summary: RunSummary) -> str:
    return "running" if run.state == "running" else summary.status


def _find_original_ids(newest_first: list[Run]) -> dict[str, str]:
    """Map each run's id to that of the run that produced its outputs, following any chain of rescores."""
    original_ids: dict[str, str] = {}
    for run in reversed(newest_first):
        if run.rescored:
            original_ids[run.id] = original_ids.get(run.rescored, run.rescored)
        else:
            original_ids[run.id] = run.id
    return original_ids


def _get_run_group(run: Run, summary: RunSummary, result: VariantSummary, keys: list[str]) -> Row:
    """Return the value of each key, followed by the eval and the variant."""
    attributes: Row = {
        "status": run_status(run, summary),
        "project": run.project or None,
        "run": run.id,
        "branch": run.git.branch if run.git else None,
        "commit": run.git.commit if run.git else None,
        **run.labels,
        "suite": result.suite or None,
        **result.variant,
    }
    group = {key: attributes.get(key) for key in keys}
    return group | {"eval": result.eval, "variant": result.variant}


def _summarise_means(runs: list[_RunMean]) -> Row:
    """A run that did not finish, or that has no value, is counted, but its mean is left out."""
    means = [run.mean for run in runs if run.finished and run.mean is not None]
    return {
        "runs": len(runs),
        "unfinished": len(runs) - len(means),
        "mean": statistics.fmean(means) if means else None,
        "min": min(means, default=None),
        "max": max(means, default=None),
        "stdev": statistics.stdev(means) if len(means) > 1 else None,
        "same_cases": len({run.dataset for run in runs}) == 1,
    }


def _build_row(key_values: Row, columns: Row) -> Row:
    """Put the keys before the other columns. A key with a column's name, such as `passed`, becomes `by.passed`."""
    row = {}
    for key, value in key_values.items():
        row[f"by.{key}" if key in columns else key] = value
    return row | columns


def _check_keys_exist(keys: list[str], groups: Collection[Row], valid_keys: str) -> None:
    if not groups:
        return
    for key in keys:
        if all(group[key] is None for group in groups):
            raise UsageError(f'--group-by {key}: nothing has a "{key}". Group by {valid_keys}.')
