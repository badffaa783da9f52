"""Selects the rows of the grid of cases, by how each case ended in each variant."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trialkit.pages.query import Query, get_int
from trialkit.records.runs import EvalInfo, Run
from trialkit.store.case_outcomes import CaseOutcome, count_outcomes
from trialkit.store.database import Store

MIN_SEARCHED_TRIALS = 6000
"""A filter counts its matches among this many trials. In a larger eval, it goes on only until its page is full."""

_CASES_PER_QUERY = 500
_SHOW_VALUES = ("disagree", "failed")


class RowOutcome(NamedTuple):
    """How one case ended across the variants. A variant is given by its index."""

    passed_in: list[int]
    """The variants in which every planned repeat passed."""
    failed_in: list[int]
    """The variants in which a repeat failed or errored."""
    variants_disagree: bool
    """Whether the share of repeats that passed differs between variants."""


class GridFilter(NamedTuple):
    """The filters of the grid, named as in the URL. A row must match all of those that are set."""

    show: str | None
    """Either "disagree" or "failed", which means failed in any variant."""
    passed: int | None
    """The index of a variant in which the case passed."""
    failed: int | None
    """The index of a variant in which the case failed."""

    @property
    def is_set(self) -> bool:
        return any(value is not None for value in self)

    def matches(self, outcome: RowOutcome) -> bool:
        """grid.js applies the same rules in an export."""
        if self.show == "disagree" and not outcome.variants_disagree:
            return False
        if self.show == "failed" and not outcome.failed_in:
            return False
        if self.passed is not None and self.passed not in outcome.passed_in:
            return False
        return self.failed is None or self.failed in outcome.failed_in


class Matches(NamedTuple):
    """The positions of the cases that match a filter."""

    positions: Sequence[int]
    is_complete: bool
    """False if the search stopped before the last case, so that there may be more."""


def parse_grid_filter(query: Query, info: EvalInfo) -> GridFilter:
    show = query.get("show")
    return GridFilter(
        show=show if show in _SHOW_VALUES else None,
        passed=get_int(query, "passed", below=len(info.variants)),
        failed=get_int(query, "failed", below=len(info.variants)),
    )


def find_matches(store: Store, run: Run, eval_index: int, wanted: GridFilter, needed: int) -> Matches:
    """Find the matching cases in order. A large eval is searched only until more than `needed` are found."""
    info = run.evals[eval_index]
    trials_per_case = len(info.variants) * info.repeats
    positions: list[int] = []
    for position, outcome in iter_row_outcomes(store, run, eval_index):
        if len(positions) > needed and position * trials_per_case >= MIN_SEARCHED_TRIALS:
            return Matches(positions, is_complete=False)
        if wanted.matches(outcome):
            positions.append(position)
    return Matches(positions, is_complete=True)


def iter_row_outcomes(store: Store, run: Run, eval_index: int) -> Iterator[tuple[int, RowOutcome]]:
    """Yield the position and the outcome of each of an eval's cases, in order."""
    info = run.evals[eval_index]
    not_run = CaseOutcome()
    # Most cases end in one of a few ways, so each way is worked out once.
    known: dict[tuple[CaseOutcome, ...], RowOutcome] = {}
    for start in range(0, info.cases, _CASES_PER_QUERY):
        positions = range(start, min(start + _CASES_PER_QUERY, info.cases))
        columns = [
            count_outcomes(store.db, run, eval_index, variant, positions) for variant in range(len(info.variants))
        ]
        for position in positions:
            cells = tuple([column.get(position, not_run) for column in columns])
            if cells not in known:
                known[cells] = _combine_outcomes(info, cells)
            yield position, known[cells]


def _combine_outcomes(info: EvalInfo, cells: Sequence[CaseOutcome]) -> RowOutcome:
    passed_in = []
    failed_in = []
    pass_shares = set()
    for variant, cell in enumerate(cells):
        planned = cell.stored if info.uneven_trial_count else info.repeats
        if cell.passed and cell.passed == planned:
            passed_in.append(variant)
        if cell.failed:
            failed_in.append(variant)
        if cell.passed or cell.failed:
            pass_shares.add(cell.passed / (cell.passed + cell.failed))
    return RowOutcome(passed_in, failed_in, variants_disagree=len(pass_shares) > 1)
