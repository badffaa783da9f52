"""The page that compares two runs, or the variants of one run."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from trialkit.analysis.paired.change_index import Change
from trialkit.analysis.ranking import rank_runs
from trialkit.errors import UsageError
from trialkit.pages.changed_cases import ChangedCaseView, ChangeDescriber
from trialkit.pages.compared_sides import (
    NO_CHANGED_CASES,
    ComparedSides,
    NoBaseError,
    build_pair_query,
    check_size,
    compare_sides,
)
from trialkit.pages.query import Query, get_page_number, page_range
from trialkit.pages.run_picker import build_picker_page
from trialkit.pages.side_names import UNNAMED_SIDES, SideNames, name_sides
from trialkit.pages.site import Page, Site
from trialkit.records.comparisons import Comparison, Difference, GateOptions, RankingEntry
from trialkit.records.runs import Run
from trialkit.values.jsonable import canonical_json
from trialkit.values.short_names import shorten_names
from trialkit.views.comparison import build_sections, format_headline

_CHANGES: tuple[Change, ...] = get_args(Change)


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


class _RankedPair(NamedTuple):
    """Two entrants of a ranking, with a link to their own comparison."""

    difference: Difference
    base_label: str
    head_label: str
    href: str | None


class _CaseList(NamedTuple):
    """One page of the cases that regressed, or of those that were fixed."""

    change: Change
    total: int
    numbers: range
    """Which of them are on this page, counting from 0."""
    cases: list[ChangedCaseView]


def build_comparison_page(site: Site, query: Query) -> Page:
    """Show the comparison that `compare_sides` finds for the query.

    The page has the first regressed cases and the first fixed ones. `change` and `page` choose more of either.
    """
    try:
        sides = compare_sides(site, query)
    except NoBaseError as error:
        if site.is_static:
            raise
        return build_picker_page(site, query, problem=str(error))

    comparison = sides.comparison
    change = next((change for change in _CHANGES if change == query.get("change")), None)
    page = get_page_number(query) if change else 0
    describer = ChangeDescriber(site, sides.base, sides.head, sides.changes.example_trials if sides.changes else [])
    case_lists = []
    for listed_change in _CHANGES:
        is_shown = change in (None, listed_change)
        case_lists.append(_list_cases(site, sides, describer, listed_change, page if is_shown else None))

    axes = []
    if "by" in sides.query:
        axes = list(dict.fromkeys(axis for info in sides.head.evals for axis in info.variants[0]))

    runs = [sides.base, sides.head] if sides.base else [sides.head]
    context = _describe_comparison(site, comparison, runs, _name_all_pairs(sides)) | {
        "sides": sides,
        "axes": axes,
        "change": change,
        "page": page,
        "case_lists": case_lists,
        "prompt_changes": describer.prompt_changes,
    }
    return Page("comparison.html", "Comparison", context)


def build_leaderboard_page(site: Site, query: Query) -> Page:
    """Rank the variants of all the runs in an exported report."""
    if not site.is_static:
        raise UsageError("only a report has this page. Write one with `trialkit report RUN RUN`.")
    runs = list(site.history())
    check_size(sum(run.trials for run in runs), "trialkit compare --rank RUN RUN")
    project_counts = Counter(run.project for run in runs)
    runs_by_name = {}
    for run in runs:
        has_own_project = run.project and project_counts[run.project] == 1
        runs_by_name[run.project if has_own_project else run.id] = (site.store, run)
    comparison = rank_runs(runs_by_name, GateOptions(), NO_CHANGED_CASES)
    context = _describe_comparison(site, comparison, runs, UNNAMED_SIDES)
    context.update(headline=f"Leaderboard of {len(runs):,} runs", sides=None, change=None)
    return Page("comparison.html", "Leaderboard", context)


def _describe_comparison(site: Site, comparison: Comparison, runs: list[Run], names: SideNames) -> dict[str, Any]:
    """Return the template's variables for the verdict and the tables."""
    headline = format_headline(comparison, names.head)
    if names == UNNAMED_SIDES or not headline.startswith(names.head):  # A name keeps its own case.
        headline = headline[:1].upper() + headline[1:]
    return {
        "comparison": comparison,
        "names": names,
        "headline": headline,
        "groups": _group_differences(comparison),
        "scale_limit": _scale_limit,
        "sections": _build_report_sections(comparison, names),
        "leaderboards": _leaderboards_by_eval(comparison),
        "ranked_pairs": _list_ranked_pairs(site, comparison, runs),
    }


def _name_all_pairs(sides: ComparedSides) -> SideNames:
    """Return the names of the two sides, if they are the same in every pair of variants."""
    if sides.comparison.ranked:
        return UNNAMED_SIDES
    all_names = {
        name_sides(sides.base, sides.head, difference.base_variant, difference.head_variant)
        for difference in sides.comparison.comparisons
    }
    if len(all_names) == 1:
        return all_names.pop()
    return name_sides(sides.base, sides.head, {}, {})


def _list_cases(
    site: Site, sides: ComparedSides, describer: ChangeDescriber, change: Change, page: int | None
) -> _CaseList:
    """Read a page of the cases with one kind of change. With no `page`, only count them."""
    saved_cases = [case for case in sides.comparison.changed_cases if case.change == change]
    total = sides.changes.count(change) if sides.changes else len(saved_cases)
    numbers = range(0) if page is None else page_range(page, total)
    if sides.changes:
        cases = list(sides.changes.read(site.store, change, numbers))
    else:
        cases = saved_cases[numbers.start : numbers.stop]
    return _CaseList(change, total, numbers, [describer.describe(case) for case in cases])


def _list_ranked_pairs(site: Site, comparison: Comparison, runs: list[Run]) -> list[_RankedPair]:
    if not comparison.ranked:
        return []
    runs_by_id = {run.id: run for run in runs}
    labels = {
        (entry.run, canonical_json(entry.variant)): entry.label
        for ranking in comparison.rankings
        for entry in ranking.entrants
    }
    short_labels = shorten_names(labels.values(), 44)
    pairs = []
    for difference in comparison.comparisons:
        if difference.gated:
            base_label = labels[difference.base_run, canonical_json(difference.base_variant)]
            head_label = labels[difference.head_run, canonical_json(difference.head_variant)]
            href = site.url("/compare", **build_pair_query(runs_by_id, difference))
            pairs.append(_RankedPair(difference, short_labels[base_label], short_labels[head_label], href))
    return pairs


def _group_differences(comparison: Comparison) -> list[_DifferenceGroup]:
    """Return the rows of the table of differences. A ranking of many variants has no such table."""
    if comparison.ranked:
        return []
    notes_by_title = {section.title: section.lines for section in build_sections(comparison)}
    return [
        _DifferenceGroup(title, list(differences), notes_by_title.get(title, []))
        for title, differences in groupby(comparison.comparisons, key=lambda difference: difference.title)
    ]


def _build_report_sections(comparison: Comparison, names: SideNames) -> list[_ReportSection]:
    """Return the sections of the text report that the page does not show in its own way."""
    already_shown = {"Why", "Lost coverage", "Each pair"}
    if not comparison.ranked:
        already_shown.update(difference.title for difference in comparison.comparisons)

    sections = []
    for section in build_sections(replace(comparison, changed_cases=[])):
        if section.title not in already_shown:
            headers, rows = section.table()
            headers = [names._asdict().get(header, header) for header in headers]
            if "side" in headers:
                rows = [[names._asdict().get(cell, cell) for cell in row] for row in rows]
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
