"""Arranges a variant's trials as the lists that aggregates take.

Confidence intervals come from resampling units. A unit is a case with all its repeats or, if the eval has `cluster=`,
a cluster of cases.
"""

import sys
from array import array
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from trialkit.analysis.running_means import get_cluster
from trialkit.records.cases import Case, find_field
from trialkit.records.stop_reasons import read_stop_reason
from trialkit.records.trials import GradedTrial


class FinishedTrial(NamedTuple):
    """One entry of the list that an aggregate receives for `trials`."""

    case: dict[str, Any]
    case_id: str
    repeat: int
    status: str
    output: Any
    scores: dict[str, float]
    metrics: dict[str, float]
    returned: bool
    stop: str = ""
    """In a benchmark, why the agent stopped."""

    def __getitem__(self, key: Any) -> Any:
        """Also allow `trial["output"]`, which is how the dicts of `run.trials()` are read."""
        if isinstance(key, str):
            return getattr(self, key)
        return tuple.__getitem__(self, key)


class TrialTable:
    """A row for each finished trial. To save memory, it has only the columns that some aggregate asks for."""

    def __init__(self, results: Iterable[tuple[Case, GradedTrial]], cluster: str | None, parameters: set[str]) -> None:
        self.case_ids: list[str] = []
        self.score_names: set[str] = set()
        self._returned = bytearray()
        self._unit_names: list[str] = []
        columns: dict[str, list[Any]] = {name: [] for name in parameters}
        known_names = {"trials", "output", "case"}

        for case, result in results:
            if result.status in ("cancelled", "skipped"):
                continue
            trial = _to_finished_trial(case, result)
            reserved = {"trials": trial, "output": trial.output, "case": case.fields}
            for name, column in columns.items():
                column.append(reserved[name] if name in reserved else case.get(name))
                if name not in known_names and find_field(name, case.fields):
                    known_names.add(name)
            self.case_ids.append(case.id)
            self.score_names.update(trial.scores)
            self._returned.append(trial.returned)
            self._unit_names.append(sys.intern(get_cluster(case, cluster)) if cluster else case.id)

        # A parameter that matches no case's field is an axis, or keeps its default.
        self.columns = {name: column for name, column in columns.items() if name in known_names}

    def group_by_unit(self, only_returned: bool) -> tuple[Sequence[int], Sequence[int]]:
        """Return `(rows, starts)`, where the rows of unit `n` are `rows[starts[n] : starts[n + 1]]`."""
        rows = array("I")
        starts = array("I", [0])
        unit_of = self._unit_names.__getitem__
        sorted_rows = sorted(range(len(self._unit_names)), key=unit_of)
        for _, unit_rows in groupby(sorted_rows, key=unit_of):
            rows.extend(row for row in unit_rows if self._returned[row] or not only_returned)
            starts.append(len(rows))
        return rows, starts


def _to_finished_trial(case: Case, result: GradedTrial) -> FinishedTrial:
    trial = result.trial
    return FinishedTrial(
        case=case.fields,
        case_id=case.id,
        repeat=trial.repeat,
        status=result.status,
        output=trial.output,
        scores={name: grade.value for name, grade in result.effective_grades.items() if grade.value is not None},
        metrics={name: metric.value for name, metric in trial.metrics.items()},
        returned=trial.ended == "returned",
        stop=read_stop_reason(trial),
    )
