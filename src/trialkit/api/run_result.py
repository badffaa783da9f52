"""What `tk.run` and `tk.load_run` return. Every name here without an underscore is public."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, overload

import msgspec

from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.config.options import decode_options
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.comparisons import Comparison
from trialkit.records.run_summaries import RunStatus, RunSummary, VariantSummary
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.store.database import Store
from trialkit.values.text import pluralize

Row = dict[str, Any]


class RunResult:
    """A run's verdict and figures. Its trials are read from the store when they are asked for."""

    def __init__(self, store: Path, record: Run, summary: RunSummary) -> None:
        self._store, self._record, self._summary = store, record, summary

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def status(self) -> RunStatus:
        return self._summary.status

    @property
    def exit_code(self) -> int:
        """What `trialkit run` exits with."""
        return self._summary.exit_code

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass."""
        return self._summary.reasons

    @property
    def warnings(self) -> list[str]:
        return self._summary.warnings

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._record.labels)

    @property
    def results(self) -> list[VariantSummary]:
        """One for each eval and variant, with the keys of `run --json` as attributes."""
        return self._summary.results

    @property
    def compare(self) -> Comparison | None:
        """The comparison with its base, if it had one."""
        return self._summary.comparison

    def to_dict(self) -> dict[str, Any]:
        """What `run --json` prints."""
        summary: dict[str, Any] = msgspec.to_builtins(self._summary)
        return summary

    def trials(self, **filters: Any) -> Sequence[Row]:
        """The lines of `trials --format jsonl`, read one by one. Filters are that command's: `status="failed"`."""
        lists = {k: [v] for k, v in filters.items() if k in ("status", "eval", "case") and isinstance(v, str)}
        wanted = decode_options(filters | lists, TrialFilter)
        refuse_unknown_names(wanted, self._record)
        return _Rows(self._store, self._record, wanted)

    def __bool__(self) -> bool:
        """Whether it passed, so that `assert tk.run(...)` is never a false green."""
        return self.status == "passed"

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status in TRIAL_STATUSES if (count := self._summary.count(status)))
        reasons = "".join(f"\n  {reason}" for reason in self.reasons)
        return f"<run {self.id} {self.status}: {pluralize(self._record.trials, 'trial')}, {counts}{reasons}>"


def refuse_unknown_names(wanted: TrialFilter, *runs: Run) -> None:
    """A misspelt name would match nothing, which reads as "no failures"."""
    infos = [info for run in runs for info in run.evals]
    evals = list(dict.fromkeys(info.name for info in infos))
    axes = list(dict.fromkeys(axis for info in infos for variant in info.variants for axis in variant))
    holder = f"run {runs[0].id}" if len(runs) == 1 else "the history"
    for what, names, known in (("eval", wanted.eval, evals), ("axis", wanted.axis, axes)):
        for name in names:
            if name not in known:
                raise UsageError(
                    f'{holder} has no {what} "{name}"; it has {quote_names(known)}.{did_you_mean(name, known)}'
                )


class _Rows(Sequence[Row]):
    """Not a generator, which is true when it is empty and empty the second time: both make an assert pass wrongly."""

    def __init__(self, store: Path, run: Run, wanted: TrialFilter) -> None:
        self._store, self._run, self._wanted = store, run, wanted

    def _found(self) -> Iterator[FoundTrial]:
        with Store(self._store) as store:
            yield from find_trials(store, self._run, self._wanted)

    def __iter__(self) -> Iterator[Row]:
        return (found.row() for found in self._found())

    def __reversed__(self) -> Iterator[Row]:
        return reversed(list(self))

    def __len__(self) -> int:
        return sum(1 for _ in self._found())

    def __bool__(self) -> bool:
        return any(True for _ in self._found())

    @overload
    def __getitem__(self, at: int) -> Row: ...
    @overload
    def __getitem__(self, at: slice) -> list[Row]: ...
    def __getitem__(self, at: int | slice) -> Row | list[Row]:
        if isinstance(at, slice):
            places = range(len(self))[at]
            rows = {place: found.row() for place, found in enumerate(self._found()) if place in places}
            return [rows[place] for place in places]
        for found in islice(self._found(), at if at >= 0 else range(len(self))[at], None):
            return found.row()
        raise IndexError(f"there is no trial at {at}")

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | _Rows) else NotImplemented

    def __repr__(self) -> str:
        return f"<{pluralize(len(self), 'trial')} of run {self._run.id}>"
