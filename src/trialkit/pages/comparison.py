"""The page that compares two runs, or the variants of one run."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.comparison import compare_runs
from trialkit.analysis.ranking import compare_variants, rank_runs
from trialkit.errors import UsageError
from trialkit.pages.memo import memoize
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site
from trialkit.pages.text_diff import TextDiff, diff_words
from trialkit.records.comparisons import ChangedCase, Comparison, Difference, DisplayOptions, GateOptions, RankingEntry
from trialkit.records.runs import Run
from trialkit.views.comparison import build_sections, format_headline

MAX_COMPARED_TRIALS = 250_000
"""The limit for both sides together. A comparison holds all of their trials in memory."""

_DETAIL = DisplayOptions(limit=100)
_ALL_AXES = "*"


class _DifferenceGroup(NamedTuple):
    """The differences between one pair of variants, with the report's notes about that pair."""

    title: str
    differences: list[Difference]
    notes: Sequence[str]


class _ReportSection(NamedTuple):
    """A section of the text report, which the page shows as a plain table."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]


class _ChangedCaseView(NamedTuple):
    """A case that regressed or was fixed, with a diff of its two outputs."""

    case: ChangedCase
    diff: TextDiff


def build_comparison_page(site: Site, query: Query) -> Page:
    """Compare the run `head` with the run `base`, or compare its variants along the axis `by`.

    With neither parameter, the page shows the comparison that a `--base` run saved, if there is one.
    """
    head = site.get_run(query.get("head", "last"))
    base = site.get_run(query["base"]) if "base" in query else None
    by = query.get("by")

    comparison = None
    if base is None and by is None:
        comparison = site.summary(head).comparison
    warnings = head.warnings if comparison is not None else []
    if comparison is None:
        comparison = _compute_comparison(site, base, head, by)

    axes = []
    if by is not None:
        axes = list(dict.fromkeys(axis for info in head.evals for axis in info.variants[0]))

    context = _describe_comparison(comparison) | {"run": head, "warnings": warnings, "by": by, "axes": axes}
    return Page("comparison.html", "Comparison", context)


def build_leaderboard_page(site: Site, query: Query) -> Page:
    """Rank the variants of all the runs in an exported report."""
    if not site.is_static:
        raise UsageError("only a report has this page. Write one with `trialkit report RUN RUN`.")
    runs = list(site.history())
    _check_size(sum(run.trials for run in runs), "trialkit compare --rank RUN RUN")
    project_counts = Counter(run.project for run in runs)
    runs_by_name = {}
    for run in runs:
        has_own_project = run.project and project_counts[run.project] == 1
        runs_by_name[run.project if has_own_project else run.id] = (site.store, run)
    comparison = rank_runs(runs_by_name, GateOptions(), _DETAIL)
    context = _describe_comparison(comparison)
    context.update(headline=f"leaderboard of {len(runs):,} runs", run=None, warnings=[], by=None, axes=[])
    return Page("comparison.html", "Leaderboard", context)


def _describe_comparison(comparison: Comparison) -> dict[str, Any]:
    """Return the template's variables that follow from the comparison alone."""
    return {
        "comparison": comparison,
        "headline": format_headline(comparison),
        "groups": _group_differences(comparison),
        "scale_limit": _scale_limit,
        "sections": _build_report_sections(comparison),
        "leaderboards": _leaderboards_by_eval(comparison),
        "changed_cases": [_diff_outputs(case) for case in comparison.changed_cases],
    }


def _compute_comparison(site: Site, base: Run | None, head: Run, by: str | None) -> Comparison:
    store = site.store
    axis = by if by and by != _ALL_AXES else None

    if base is not None:
        _check_size(base.trials + head.trials, f"trialkit compare {base.id} {head.id}")
        return memoize(
            store,
            "comparison",
            lambda: compare_runs((store, base), (store, head), GateOptions(), detail=_DETAIL),
            [base, head],
        )

    _check_size(head.trials, f"trialkit compare {head.id} --by {axis or 'AXIS'}")
    return memoize(
        store,
        ("by", axis),
        lambda: compare_variants((store, head), axis, GateOptions(), _DETAIL, False),
        [head],
    )


def _check_size(trials: int, command: str) -> None:
    if trials > MAX_COMPARED_TRIALS:
        raise UsageError(
            f"a page compares up to {MAX_COMPARED_TRIALS:,} trials, and these are {trials:,}. Use `{command}`."
        )


def _group_differences(comparison: Comparison) -> list[_DifferenceGroup]:
    """Return the rows of the table of differences. A ranking of many variants has no such table."""
    if comparison.ranked:
        return []
    notes_by_title = {section.title: section.lines for section in build_sections(comparison)}
    return [
        _DifferenceGroup(title, list(differences), notes_by_title.get(title, []))
        for title, differences in groupby(comparison.comparisons, key=lambda difference: difference.title)
    ]


def _build_report_sections(comparison: Comparison) -> list[_ReportSection]:
    """Return the sections of the text report that the page does not show in its own way."""
    already_shown = {"Why", "Lost coverage"}
    if not comparison.ranked:
        already_shown.update(difference.title for difference in comparison.comparisons)

    sections = []
    for section in build_sections(replace(comparison, changed_cases=[])):
        if section.title not in already_shown:
            headers, rows = section.table()
            sections.append(_ReportSection(section.title, headers, rows, section.lines))
    return sections


def _leaderboards_by_eval(comparison: Comparison) -> dict[str, list[RankingEntry]]:
    """Return the ranked variants of each eval that has one ranking, by a rate or a score, to draw their intervals."""
    if not comparison.ranked:
        return {}
    ranking_counts = Counter(ranking.eval for ranking in comparison.rankings)
    return {
        ranking.eval: ranking.entrants
        for ranking in comparison.rankings
        if ranking.kind != "metric" and ranking_counts[ranking.eval] == 1
    }


def _scale_limit(difference: Difference, all_differences: list[Difference]) -> float:
    """Return the value at each end of the scale on which a difference is drawn, with zero in the middle.

    Rates and scores share one scale. Each metric has its own, because it has its own unit.
    """
    if difference.kind == "metric":
        on_same_scale = [difference]
    else:
        on_same_scale = [other for other in all_differences if other.kind != "metric"]

    largest = 0.0
    for other in on_same_scale:
        for value in (other.low, other.high, other.diff):
            largest = max(largest, abs(value or 0))
    return 1.1 * largest if largest else 1


def _diff_outputs(case: ChangedCase) -> _ChangedCaseView:
    return _ChangedCaseView(case, diff_words(case.base.output or "", case.head.output or ""))
