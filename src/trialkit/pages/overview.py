"""A run's overview page: its verdict and, for each eval, the scoreboard, usage, charts and failures."""

from typing import NamedTuple

from trialkit.analysis.saved_analyses import load_analyses
from trialkit.analysis.variant_summary import OTHER_CAUSES
from trialkit.pages.charts import Chart
from trialkit.pages.groups import name_saved_group
from trialkit.pages.heatmap import Heatmap, build_heatmap
from trialkit.pages.pivot import PivotTable, build_pivot_table
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site
from trialkit.pages.step_charts import draw_step_charts
from trialkit.pages.tradeoffs import draw_tradeoff_charts
from trialkit.pages.trial_selection import list_axis_values
from trialkit.records.run_summaries import MergedCause, VariantSummary, merge_causes
from trialkit.records.runs import EvalInfo, Run
from trialkit.views.measures import is_benchmark, sort_best_first, variant_label
from trialkit.views.parts import build_parts_section
from trialkit.views.run_summary import MeasureRow, UsageRow, build_measure_rows, build_usage_row, get_app_spend
from trialkit.views.sections import Section
from trialkit.views.slices import build_slices_section

_MAX_CAUSES = 20
_MAX_FILTERS = 24
_MAX_HEATMAP_CASES = 16  # A larger eval's heatmap is only on the Cases tab.


class _VariantRow(NamedTuple):
    """A variant on the scoreboard."""

    variant_index: int
    result: VariantSummary
    measure_rows: list[MeasureRow]
    usage: UsageRow


class _TokenUsage(NamedTuple):
    """A variant's token counts, by kind of token."""

    label: str
    counts: dict[str, int]
    total: int
    note: str
    """Says so if the counts leave out some calls."""


class _EvalSection(NamedTuple):
    """Everything that the page shows about one eval."""

    eval_index: int
    info: EvalInfo
    rows: list[_VariantRow]
    """The variants, best first."""
    slices: Section
    """It is empty unless the eval has `slice=`."""
    parts: Section
    """The development and the held-out cases. It is empty unless the eval has `holdout=`."""
    pivot: PivotTable | None
    charts: list[Chart]
    has_model_calls: bool
    token_usage: list[_TokenUsage]
    pass_k_omits_cases: bool
    causes: list[MergedCause]
    unlinked_causes: set[str]
    """The causes for which no list has exactly the trials that were counted."""
    heatmap: Heatmap | None


def build_overview_page(site: Site, query: Query, run_id: str) -> Page:
    """Show a run. The parameter `only=AXIS=VALUE` limits the page to the variants with that value."""
    run = site.get_run(run_id)
    summary = site.summary(run)
    all_filters = list(dict.fromkeys(value for result in summary.results for value in list_axis_values(result.variant)))
    active_filter = query.get("only", "")
    if active_filter not in all_filters:
        active_filter = ""

    sections = []
    for eval_index, info in enumerate(run.evals):
        rows = []
        results = [result for result in summary.results if result.eval == info.name]
        for variant_index, result in enumerate(results):
            if not active_filter or active_filter in list_axis_values(result.variant):
                usage = build_usage_row(get_app_spend(result))
                rows.append(_VariantRow(variant_index, result, build_measure_rows(result), usage))
        if rows:
            sections.append(_build_eval_section(site, query, run, eval_index, rows))

    context = {
        "run": run,
        "summary": summary,
        "sections": sections,
        "analyses": [analysis for analysis in load_analyses(site.store, run.id) if analysis.groups],
        "name_saved_group": name_saved_group,
        "active_filter": active_filter,
        "filters": _useful_filters(all_filters, summary.results),
    }
    return Page("run.html", f"Run {run.id}", context)


def _useful_filters(filters: list[str], results: list[VariantSummary]) -> list[str]:
    """Return the filters that would hide a variant, sorted by axis. Offer none for few variants or many filters."""
    useful = []
    for axis_value in filters:
        if any(axis_value not in list_axis_values(result.variant) for result in results):
            useful.append(axis_value)
    if len(results) <= 2 or len(useful) > _MAX_FILTERS:
        return []
    return sorted(useful, key=lambda axis_value: axis_value.partition("=")[0])


def _build_eval_section(site: Site, query: Query, run: Run, eval_index: int, rows: list[_VariantRow]) -> _EvalSection:
    info = run.evals[eval_index]
    results = [row.result for row in rows]

    heatmap = None
    if info.cases <= _MAX_HEATMAP_CASES and len(rows) > 1:
        variant_indexes = [row.variant_index for row in rows]
        heatmap = build_heatmap(site, run, eval_index, variant_indexes, range(info.cases))

    best_first = [rows[results.index(result)] for result in sort_best_first(results)]
    charts = draw_tradeoff_charts(results)
    if is_benchmark(results[0]):
        charts += draw_step_charts(site, run, eval_index, {row.variant_index: row.result for row in best_first})

    token_usage = [_count_tokens(result) for result in results]
    return _EvalSection(
        eval_index=eval_index,
        info=info,
        rows=best_first,
        slices=build_slices_section(row.result for row in best_first),
        parts=build_parts_section(row.result for row in best_first),
        pivot=build_pivot_table(results, query),
        charts=charts,
        has_model_calls=any(result.usage.calls for result in results),
        token_usage=[usage for usage in token_usage if usage.total],
        pass_k_omits_cases=any(result.pass_k_left_out.get(str(info.repeats)) for result in results),
        causes=merge_causes(results)[:_MAX_CAUSES],
        unlinked_causes=_find_undercounted_causes(results),
        heatmap=heatmap,
    )


def _find_undercounted_causes(results: list[VariantSummary]) -> set[str]:
    """A variant with very many causes counts some together. Any cause that it does not name may be among those."""
    all_causes = {cause.cause for result in results for cause in result.causes}
    undercounted = {OTHER_CAUSES}
    for result in results:
        own_causes = {cause.cause for cause in result.causes}
        if OTHER_CAUSES in own_causes:
            undercounted |= all_causes - own_causes
    return undercounted


def _count_tokens(result: VariantSummary) -> _TokenUsage:
    """Split usage into kinds that do not overlap. Input includes cached tokens, and output includes reasoning."""
    usage = result.usage
    reasoning_tokens = min(usage.reasoning_tokens, usage.output_tokens)
    counts = {
        "input": max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens),
        "cache read": usage.cache_read_tokens,
        "cache write": usage.cache_write_tokens,
        "output": usage.output_tokens - reasoning_tokens,
        "reasoning": reasoning_tokens,
    }
    note = build_usage_row(get_app_spend(result)).tokens_note
    return _TokenUsage(variant_label(result), counts, sum(counts.values()), note)
