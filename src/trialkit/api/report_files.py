"""The JUnit and Markdown reports of `trialkit run`, and the way that every report file is opened."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from msgspec.structs import replace

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.api.projects import rank_projects
from trialkit.api.stored_run import StoredRun
from trialkit.disk.files import DiskFull, is_disk_full
from trialkit.errors import UsageError
from trialkit.records.comparisons import Comparison
from trialkit.records.run_status import STATUSES_BY_SEVERITY
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.trials import GradedTrial
from trialkit.stats.verdicts import combine_verdicts
from trialkit.values.jsonable import canonical_json


@contextmanager
def open_report_file(path: Path) -> Iterator[TextIO]:
    """Open a text file for writing, creating its folder. A failure becomes an error that names the file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            yield file
    except OSError as error:
        if is_disk_full(error):
            _remove_regular_file(path)  # A truncated report could be mistaken for a complete one.
            raise DiskFull(path) from None
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None


def prepare_report_file(path: Path) -> None:
    """Before a run, check that its report can be written, and remove any old one that could be mistaken for it."""
    with open_report_file(path):
        pass
    _remove_regular_file(path)


def _remove_regular_file(path: Path) -> None:
    """Links and devices, such as /dev/stdout, are left alone."""
    if path.is_file() and not path.is_symlink():
        path.unlink()


def save_junit(path: Path, runs: Sequence[StoredRun]) -> None:
    from trialkit.formats.junit import write_junit

    summaries_and_readers = []
    for run, prefix in zip(runs, _project_prefixes(runs), strict=True):
        summaries_and_readers.append((_with_prefix(run.summary, prefix), partial(_trials_of_variant, run, prefix)))
    with open_report_file(path) as file:
        write_junit(file, summaries_and_readers)


def _project_prefixes(runs: Sequence[StoredRun]) -> list[str]:
    """Return what goes before the names of each run's evals: its project, if two runs have evals of the same name."""
    run_counts = Counter(info.name for run in runs for info in run.record.evals)
    if all(count == 1 for count in run_counts.values()):
        return [""] * len(runs)
    return [f"{run.record.project}: " if run.record.project else "" for run in runs]


def _with_prefix(summary: RunSummary, prefix: str) -> RunSummary:
    results = []
    for result in summary.results:
        suite = prefix + result.suite if result.suite else result.suite
        results.append(replace(result, eval=prefix + result.eval, suite=suite))
    return replace(summary, results=results, reasons=[prefix + reason for reason in summary.reasons])


def _trials_of_variant(run: StoredRun, prefix: str, summary: VariantSummary) -> Iterator[GradedTrial]:
    trial_filter = TrialFilter(eval=[summary.eval.removeprefix(prefix)], axis=summary.variant)
    with run.open_store() as store:
        for trial in find_trials(store, run.record, trial_filter):
            # The filter is looser than equality, so it can also let other variants through.
            if canonical_json(trial.variant) == canonical_json(summary.variant):
                yield trial.result()


def render_markdown(runs: list[StoredRun]) -> str:
    """Return the Markdown report of one command's runs: their comparison if they have one, or else their summaries."""
    from trialkit.views.markdown import comparison_markdown, summary_markdown

    summaries = [_with_prefix(run.summary, prefix) for run, prefix in zip(runs, _project_prefixes(runs), strict=True)]
    comparison = merge_comparisons(runs)
    if comparison is None:
        return summary_markdown(*summaries, ranking=rank_projects(runs))
    warnings = [f"Warning: {warning}" for summary in summaries for warning in summary.warnings]
    return comparison_markdown(replace(comparison, notes=[*warnings, *comparison.notes]), summaries)


def merge_comparisons(runs: Sequence[StoredRun]) -> Comparison | None:
    """Merge the comparisons of several projects' runs into one: lists are joined, and the worst status wins."""
    comparisons = [run.summary.comparison for run in runs if run.summary.comparison is not None]
    if not comparisons:
        return None
    first = comparisons[0]
    joined_lists: dict[str, Any] = {}
    for name in Comparison.__struct_fields__:
        if isinstance(getattr(first, name), list):
            joined_lists[name] = [item for comparison in comparisons for item in getattr(comparison, name)]
    return replace(
        first,
        verdict=combine_verdicts(comparison.verdict for comparison in comparisons),
        status=min((comparison.status for comparison in comparisons), key=STATUSES_BY_SEVERITY.index),
        stopped_early=any(comparison.stopped_early for comparison in comparisons),
        **joined_lists,
    )
