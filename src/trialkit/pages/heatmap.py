"""The heatmap of a run's results, with a row for each case and a column for each variant."""

from collections import defaultdict
from typing import Any, NamedTuple

from trialkit.pages.site import Site
from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.stop_reasons import SUBMITTED
from trialkit.records.trial_summaries import TrialSummary
from trialkit.store.trial_queries import query_summaries

# A cell shows the first of these statuses that any of its repeats has.
_STATUS_PRIORITY = ("failed", "errored", "unscored", "cancelled", "passed", "skipped")


class HeatmapCell(NamedTuple):
    """The repeats of one case in one variant."""

    repeats: list[TrialSummary]

    @property
    def pass_count(self) -> int:
        return sum(repeat.status == "passed" for repeat in self.repeats)

    @property
    def shows_stop_reasons(self) -> bool:
        """Whether these are a benchmark's attempts with no verdict, of which only how they ended is known."""
        has_verdict = any(repeat.status in ("passed", "failed") for repeat in self.repeats)
        return not has_verdict and any(repeat.stop for repeat in self.repeats)

    @property
    def submitted_count(self) -> int:
        return sum(repeat.stop == SUBMITTED for repeat in self.repeats)

    @property
    def representative(self) -> TrialSummary:
        """The repeat that a reader should look at first."""
        unfinished_first = sorted(self.repeats, key=lambda repeat: repeat.stop == SUBMITTED)
        return min(unfinished_first, key=lambda repeat: _STATUS_PRIORITY.index(repeat.status))

    @property
    def linked_trial_id(self) -> str | None:
        """The trial that the cell links to, or None if no repeat was stored."""
        stored_ids = [repeat.id for repeat in self.repeats if repeat.id]
        if not stored_ids:
            return None
        return self.representative.id or stored_ids[0]


class Heatmap(NamedTuple):
    """A table with a row for each case. Each row has one cell for each of `variants`."""

    variants: list[dict[str, Any]]
    rows: list[tuple[Case, list[HeatmapCell]]]


def build_heatmap(site: Site, run: Run, eval_index: int, variant_indexes: list[int], positions: range) -> Heatmap:
    """Build the heatmap of the cases at `positions` in an eval's dataset."""
    info = run.evals[eval_index]
    stored: defaultdict[tuple[int, int], list[TrialSummary]] = defaultdict(list)
    for variant in variant_indexes:
        for place, summary in query_summaries(
            site.store.db, run, eval=eval_index, variant=variant, positions=positions
        ):
            stored[place.position, variant].append(summary)

    rows = []
    for position in positions:
        case = site.store.cases.get_at(info.dataset, position)
        cells = [HeatmapCell(fill_missing_repeats(info, stored[position, variant])) for variant in variant_indexes]
        rows.append((case, cells))
    return Heatmap([info.variants[variant] for variant in variant_indexes], rows)


def fill_missing_repeats(info: EvalInfo, stored: list[TrialSummary]) -> list[TrialSummary]:
    """Return all the planned repeats of a case. One that was never stored is cancelled and has an empty id."""
    if info.uneven_trial_count:  # The cases have different numbers of repeats, so a gap is not a missing trial.
        return stored
    by_repeat = {summary.repeat: summary for summary in stored}
    return [by_repeat.get(repeat) or TrialSummary("", repeat) for repeat in range(info.repeats)]
