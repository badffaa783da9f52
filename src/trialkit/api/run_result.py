"""RunResult, which `tk.run` and `tk.load_run` return. Its attributes are part of the public interface."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, overload

import msgspec

from trialkit.analysis.gate import get_score_name
from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.api.trial_row import TrialRow
from trialkit.config.options import decode_options
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.comparisons import Comparison
from trialkit.records.run_status import RunStatus
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.store.database import Store
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize

Row = TrialRow

_LIST_FILTERS = ("status", "eval", "case")
"""Filters that take a list, and for which a single string may stand."""


class RunResult:
    """A run's verdict and figures. Its trials are read from the store when they are asked for."""

    def __init__(self, store: Path, record: Run, summary: RunSummary) -> None:
        self._store = store
        self._record = record
        self._summary = summary

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def status(self) -> RunStatus:
        return self._summary.status

    @property
    def exit_code(self) -> int:
        """The exit code of `trialkit run` for this run."""
        return self._summary.exit_code

    @property
    def reasons(self) -> list[str]:
        """The reasons why the run did not pass."""
        return self._summary.reasons

    @property
    def warnings(self) -> list[str]:
        return self._summary.warnings

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._record.labels)

    @property
    def results(self) -> list[VariantSummary]:
        """A summary of each eval and variant, with the keys of `run --json` as attributes."""
        return self._summary.results

    @property
    def compare(self) -> Comparison | None:
        """The comparison with the baseline, if the run was started with `base`."""
        return self._summary.comparison

    def to_dict(self) -> dict[str, Any]:
        """Return the summary that `run --json` prints."""
        summary: dict[str, Any] = msgspec.to_builtins(self._summary)
        return summary

    def trials(self, **filters: Any) -> Sequence[Row]:
        """Return the rows of `trials --format jsonl`, read lazily. Filters are that command's: `status="failed"`.

        Each row also has the attributes `spans` and `transcript`.
        """
        for name in _LIST_FILTERS:
            if isinstance(filters.get(name), str):
                filters[name] = [filters[name]]
        trial_filter = decode_options(filters, TrialFilter)
        check_filter_names(trial_filter, self._record)
        check_score_names(trial_filter, self._summary)
        return _TrialRows(self._store, self._record, trial_filter)

    def __bool__(self) -> bool:
        """Whether the run passed, so that `assert tk.run(...)` fails when it did not."""
        return self.status == "passed"

    def __repr__(self) -> str:
        trials = pluralize(self._record.trials, "trial")
        reasons = "".join(f"\n  {reason}" for reason in self.reasons)
        return f"<run {self.id} {self.status}: {trials}, {format_status_counts(self._summary)}{reasons}>"


def format_status_counts(summary: RunSummary) -> str:
    """Return text such as "8 passed, 2 failed"."""
    counts = {status: summary.count(status) for status in TRIAL_STATUSES}
    return ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)


def check_filter_names(trial_filter: TrialFilter, *runs: Run) -> None:
    """Reject an eval or axis that none of the runs has. A typo would match nothing, which looks like "no failures"."""
    infos = [info for run in runs for info in run.evals]
    variants = [variant for info in infos for variant in [*info.variants, *info.grading]]
    known_evals = list(dict.fromkeys(info.name for info in infos))
    known_axes = list(dict.fromkeys(axis for variant in variants for axis in variant))
    searched = f"run {runs[0].id}" if len(runs) == 1 else "the history"

    def check(kind: str, names: Iterable[str], known: list[str]) -> None:
        for name in names:
            if name not in known:
                suggestion = did_you_mean(name, known)
                raise UsageError(f'{searched} has no {kind} "{name}"; it has {quote_names(known)}.{suggestion}')

    check("eval", trial_filter.eval, known_evals)
    check("axis", trial_filter.axis, known_axes)
    for axis, value in trial_filter.axis.items():
        labels = {to_text(variant[axis]) for variant in variants if axis in variant}
        if isinstance(value, str) and value not in labels:
            _reject_joined_axes(axis, value, labels)


def check_score_names(trial_filter: TrialFilter, summary: RunSummary) -> None:
    """Reject a filter on a score that the run does not have."""
    known = list(dict.fromkeys(get_score_name(measure) for result in summary.results for measure in result.scores))
    for name in trial_filter.score:
        if name not in known:
            suggestion = did_you_mean(name, known)
            raise UsageError(f'run {summary.run} has no score "{name}"; it has {quote_names(known)}.{suggestion}')


def _reject_joined_axes(axis: str, value: str, labels: set[str]) -> None:
    """Raise UsageError for `--axis m=a,k=1` or `--axis m=a,b`, which would silently match nothing."""
    pairs = re.split(r"[,;\s]\s*(?=[\w.-]+=)", f"{axis}={value}")
    if len(pairs) > 1:
        flags = " ".join(f"--axis {shlex.quote(pair.strip())}" for pair in pairs)
        raise UsageError(f"--axis takes one axis at a time. Write: {flags}")
    values = [part.strip() for part in value.split(",")]
    if len(values) > 1 and labels.issuperset(values):
        raise UsageError(f"--axis takes one value, as in --axis {axis}={values[0]}. To see each, use --group-by {axis}")


class _TrialRows(Sequence[Row]):
    """A run's matching trials, read from the store on each use.

    A generator would let asserts pass wrongly: it is truthy when it is empty, and empty when it is read a second time.
    """

    def __init__(self, store: Path, run: Run, trial_filter: TrialFilter) -> None:
        self._store = store
        self._run = run
        self._filter = trial_filter

    def _trials(self) -> Iterator[FoundTrial]:
        with Store(self._store) as store:
            yield from find_trials(store, self._run, self._filter)

    def _row(self, trial: FoundTrial) -> Row:
        return TrialRow(trial.row(), self._store)

    def __iter__(self) -> Iterator[Row]:
        return (self._row(trial) for trial in self._trials())

    def __reversed__(self) -> Iterator[Row]:
        return reversed(list(self))

    def __len__(self) -> int:
        return sum(1 for _ in self._trials())

    def __bool__(self) -> bool:
        return any(True for _ in self._trials())

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        # Indexing a range resolves negative indexes and slices as a list would.
        if isinstance(index, slice):
            positions = range(len(self))[index]
            rows = {
                position: self._row(trial) for position, trial in enumerate(self._trials()) if position in positions
            }
            return [rows[position] for position in positions]
        position = index if index >= 0 else range(len(self))[index]
        for trial in islice(self._trials(), position, None):
            return self._row(trial)  # The store is open only for as long as this loop lasts.
        raise IndexError(f"there is no trial at {index}")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | _TrialRows):
            return NotImplemented
        return list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{pluralize(len(self), 'trial')} of run {self._run.id}>"
