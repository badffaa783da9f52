"""Files that a run writes for other programs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.api.stored import StoredRun
from trialkit.disk.files import DiskFull, is_disk_full
from trialkit.errors import UsageError
from trialkit.records.comparisons import Comparison
from trialkit.records.run_summaries import STATUSES_BY_SEVERITY, VariantSummary
from trialkit.records.trials import GradedTrial
from trialkit.stats.verdicts import combine_verdicts
from trialkit.values.jsonable import canonical_json


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            yield file
    except OSError as error:
        if is_disk_full(error):
            if path.is_file() and not path.is_symlink():  # A part of a report must not pass for the whole.
                path.unlink()
            raise DiskFull(path) from None
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None


def make_way(path: Path) -> None:
    """Find out before the run that a file cannot be written, and leave no earlier run's file to pass for this one's."""
    with writing(path):
        pass
    if path.is_file() and not path.is_symlink():
        path.unlink()


def save_junit(path: Path, runs: Sequence[StoredRun]) -> None:
    from trialkit.formats.junit import write_junit

    with writing(path) as file:
        write_junit(file, [(run.summary, partial(_results, run)) for run in runs])


def markdown_of(runs: Sequence[StoredRun]) -> str:
    from trialkit.views.markdown import comparison_markdown, summary_markdown

    summaries = [run.summary for run in runs]
    if (comparison := joint_comparison(runs)) is None:
        return summary_markdown(*summaries)
    warnings = [f"Warning: {warning}" for summary in summaries for warning in summary.warnings]
    return comparison_markdown(replace(comparison, notes=[*warnings, *comparison.notes]), summaries)


def joint_comparison(runs: Sequence[StoredRun]) -> Comparison | None:
    """The comparisons of a run for each project, as one."""
    made = [run.summary.comparison for run in runs if run.summary.comparison is not None]
    if not made:
        return None
    lists = [name for name in Comparison.__struct_fields__ if isinstance(getattr(made[0], name), list)]
    return replace(
        made[0],
        verdict=combine_verdicts(each.verdict for each in made),
        status=min((each.status for each in made), key=STATUSES_BY_SEVERITY.index),
        stopped_early=any(each.stopped_early for each in made),
        **{name: [item for each in made for item in getattr(each, name)] for name in lists},
    )


def _results(run: StoredRun, tally: VariantSummary) -> Iterator[GradedTrial]:
    with run.opened() as store:
        for found in find_trials(store, run.record, TrialFilter(eval=[tally.eval], axis=tally.variant)):
            if canonical_json(found.variant) == canonical_json(tally.variant):
                yield found.result()
