"""A run's summary in the terminal: the verdict, the results, what failed and why, and the next command."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trialkit.analysis.failure_kinds import MIN_FAILURES_TO_SPLIT
from trialkit.cli.comparison_view import comparison_view, render_section
from trialkit.cli.terminal import STYLES, status_text, table, text
from trialkit.config.output_options import format_duration
from trialkit.records.cases import format_case_id, format_variant
from trialkit.records.run_summaries import FailureExample, RunSummary, VariantSummary, merge_causes
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trials import TRIAL_STATUSES, TrialStatus
from trialkit.values.jsonable import to_text
from trialkit.values.short_names import shorten_names
from trialkit.values.text import pluralize, truncate
from trialkit.views.measures import is_benchmark
from trialkit.views.numbers import format_number, format_percent
from trialkit.views.parts import build_parts_section
from trialkit.views.run_summary import (
    MeasureRow,
    build_measure_rows,
    describe_spend,
    format_status_counts,
    get_app_spend,
)
from trialkit.views.slices import build_slices_section
from trialkit.views.status import HEADLINES, display_status
from trialkit.views.variant_names import shorten_variant

_MAX_REASONS = 8
_MAX_CAUSES = 8
_MAX_TABLE_LABELS = 20


def summary_view(run: Run, summary: RunSummary, repeat_view: str = "mean", path: str = "") -> Iterator[RenderableType]:
    """Yield what to print. `path` is the shell-quoted path of a run that is outside the store."""
    if summary.comparison is not None and run.state != "running":
        yield from comparison_view(summary.comparison, next_steps=False)
        yield ""
    yield from _render_headline(run, summary)
    for info in run.evals:
        results = [result for result in summary.results if result.eval == info.name]
        yield ""
        yield from _render_eval(info, results, repeat_view)
    for section in (build_slices_section(summary.results), build_parts_section(summary.results)):
        if not section.is_empty:
            yield ""
            yield from render_section(section)
    yield from _render_suites(summary.results)
    yield from _render_causes(summary.results)
    for warning in [*run.load_errors.values(), *summary.warnings]:
        yield Text.assemble("\n", ("warning: ", "yellow"), text(warning))
    yield from _render_next_steps(run, summary, path)


def format_eval_size(info: EvalInfo) -> str:
    """Return a phrase such as `100 cases × 2 variants × 3 repeats`."""
    factors = [pluralize(info.cases, "case")]
    if len(info.variants) > 1:
        factors.append(pluralize(len(info.variants), "variant"))
    if info.repeats > 1:
        factors.append(pluralize(info.repeats, "repeat"))
    return " × ".join(factors)


def _render_headline(run: Run, summary: RunSummary) -> Iterator[RenderableType]:
    counts = format_status_counts({status: summary.count(status) for status in TRIAL_STATUSES})
    counts = counts or "no trials"
    details = text(f"({_describe_run(run)})", "dim")
    if run.base and run.state != "running":
        # The comparison, printed above, has already given the verdict and its reasons.
        yield Text.assemble(("Head", "bold"), f"  {counts}  ", details)
        return

    status = display_status(summary)
    headline = "RUNNING" if run.state == "running" else HEADLINES[status]
    yield Text.assemble((headline, f"bold {STYLES.get(status, '')}"), f"  {counts}  ", details)
    for reason in summary.reasons[:_MAX_REASONS]:
        yield Padding.indent(text(reason), 2)
    if len(summary.reasons) > _MAX_REASONS:
        yield text(f"  and {len(summary.reasons) - _MAX_REASONS} more", "dim")


def _describe_run(run: Run) -> str:
    facts = [f"run {run.id}"]
    if run.project:
        facts.append(run.project)
    if run.rescored:
        facts.append(f"a rescore of {run.rescored}")
    if run.imported:
        facts.append(f"imported from {run.imported}")
    if run.temporary:
        facts.append("temporary")
    if run.duration is not None and not run.imported:
        facts.append(format_duration(run.duration))
    return ", ".join(facts)


def _render_eval(info: EvalInfo, results: list[VariantSummary], repeat_view: str) -> Iterator[RenderableType]:
    size = format_eval_size(info)
    if info.cluster:
        size += f", clustered by {info.cluster}"
    if info.version:
        size += f", version {info.version}"
    yield Text.assemble(text(info.name, "bold"), "  ", text(size, "dim"))
    yield _build_results_table(results, repeat_view)

    # A detail that is the same in every variant is printed once, at the end.
    shared_details = {}
    for name, detail in results[0].details.items():
        if all(result.details.get(name) == detail for result in results):
            shared_details[name] = detail

    for result in results:
        prefix = f"{_variant_label(result, results)}: " if len(results) > 1 else ""
        for note in (_describe_pass_at_k(result, info.repeats), _describe_usage(result)):
            if note:
                yield Padding.indent(text(prefix + note, "dim"), 2)
        for name, detail in result.details.items():
            if name not in shared_details:
                yield Padding.indent(_render_detail(prefix + name, detail), 2)

    prefix = "every variant: " if len(results) > 1 else ""
    for name, detail in shared_details.items():
        yield Padding.indent(_render_detail(prefix + name, detail), 2)


def _variant_label(result: VariantSummary, results: list[VariantSummary], width: int = 60) -> str:
    variants = (other.variant for other in results if other.eval == result.eval)
    return shorten_variant(result.variant, variants, width)


def _build_results_table(results: list[VariantSummary], repeat_view: str) -> Table:
    has_variants = any(result.variant for result in results)
    headers = ["measure", "mean"]
    if has_variants:
        headers.insert(0, "variant")
    if repeat_view != "mean":
        headers.append(repeat_view)
    gate_header = "gate" if any(result.gates for result in results) else ""
    headers.extend(["95% interval", "coverage", gate_header])

    grid = table(*headers, right=("mean", repeat_view), indent=True)
    for result in results:
        label = _variant_label(result, results)
        for row in build_measure_rows(result):
            cells = _measure_cells(result, row, repeat_view)
            if has_variants:
                cells.insert(0, text(label))
                label = ""  # Only a variant's first row names it.
            grid.add_row(*cells)
    return grid


def _measure_cells(result: VariantSummary, row: MeasureRow, repeat_view: str) -> list[Text]:
    estimate = row.measure.estimate
    cells = [text(row.label), text(row.mean, "bold")]
    if repeat_view != "mean":
        cells.append(text(format_number(getattr(estimate, repeat_view), row.measure.kind), "bold"))
    cells.append(text(row.interval))
    if row.measure.name == "pass_rate":
        statuses = [status for status in TRIAL_STATUSES if result.counts[status]]
        cells.append(Text(", ").join(status_text(status, f"{result.counts[status]:,} {status}") for status in statuses))
    else:
        cells.append(text(row.coverage, "yellow" if estimate.missing else "dim"))
    cells.append(status_text(row.gate.status, row.gate.text) if row.gate else text(""))
    return cells


def _describe_pass_at_k(result: VariantSummary, repeats: int) -> str:
    if repeats <= 1:
        return ""
    k = str(repeats)  # pass@k is the chance that any of k repeats passes, and pass^k that all do.
    pass_any = result.pass_any[k]
    pass_all = result.pass_all[k]
    if pass_any is None or pass_all is None:
        return ""
    note = f"pass@{k} {format_percent(pass_any)}, pass^{k} {format_percent(pass_all)}"
    if result.pass_k_left_out[k]:
        note += f" ({pluralize(result.pass_k_left_out[k], 'case')} with fewer finished repeats left out)"
    return note


def _describe_usage(result: VariantSummary) -> str:
    spend_by_prefix = {"": get_app_spend(result), "judges: ": result.judges, "simulated users: ": result.users}
    return "; ".join(prefix + describe_spend(spend) for prefix, spend in spend_by_prefix.items() if spend.usage.calls)


def _render_detail(name: str, detail: Any) -> Table | Text:
    """Render what an aggregate returned besides numbers. A dict of dicts, such as a confusion matrix, is a table."""
    is_table = isinstance(detail, dict) and detail and all(isinstance(row, dict) for row in detail.values())
    if not is_table:
        return text(f"{name}: {truncate(to_text(detail), 1000)}")
    columns = list(dict.fromkeys(column for row in detail.values() for column in row))
    if max(len(columns), len(detail)) > _MAX_TABLE_LABELS:
        return text(f"{name}: {len(detail):,} by {len(columns):,}, which --json shows", "dim")

    if name.endswith("confusion"):
        name += " (expected ↓, given →)"
    headers = tuple(shorten_names(columns, 14).values())
    row_names = shorten_names(detail, 30)
    grid = table(name, *headers, right=headers)
    for label, row in detail.items():
        cells = [text(to_text(row.get(column, 0))) for column in columns]
        grid.add_row(text(row_names[label]), *cells)
    return grid


def _render_suites(results: list[VariantSummary]) -> Iterator[RenderableType]:
    totals: defaultdict[tuple[str, str], Counter[TrialStatus]] = defaultdict(Counter)
    for result in results:
        if result.suite:
            totals[result.suite, format_variant(result.variant)].update(result.counts)
    if not totals:
        return
    variant_names = shorten_names((variant for _, variant in totals), 60)
    grid = table("suite", "variant", "trials")
    for (suite, variant), counts in totals.items():
        grid.add_row(text(suite, "bold"), text(variant_names[variant]), text(format_status_counts(counts)))
    yield ""
    yield grid


def _render_causes(results: list[VariantSummary]) -> Iterator[RenderableType]:
    causes = merge_causes(results)
    for cause in causes[:_MAX_CAUSES]:
        count = status_text(cause.status, f"{cause.trials:,} {cause.status}")
        yield Text.assemble("\n", count, text(f"  {cause.eval}: {cause.title}"))
        grid = table("", "", "", indent=True)
        case_names = shorten_names((format_case_id(example.case) for example, _ in cause.examples), 30)
        for example, result in cause.examples:
            case_name = case_names[format_case_id(example.case)]
            location = f"{case_name} {_variant_label(result, results, width=36)}".strip()
            grid.add_row(text(example.trial[:8], "dim"), text(location), text(example.detail))
        yield grid
    if len(causes) > _MAX_CAUSES:
        yield text(f"\nand {pluralize(len(causes) - _MAX_CAUSES, 'more cause')}", "dim")


def _render_next_steps(run: Run, summary: RunSummary, path: str) -> Iterator[RenderableType]:
    if not run.evals:  # The project did not load, and its error has been printed.
        return
    steps = _suggest_commands(run, summary)
    if path or run.imported:  # Such a run can be read, but not run again.
        steps = {command: purpose for command, purpose in steps.items() if command.startswith("show")}
    if not steps:
        steps = {f"trials {run.id}": "list the trials"}

    grid = table("", "", indent=True)
    for command, purpose in steps.items():
        arguments = command.replace(run.id, path or run.id, 1)
        grid.add_row(text(f"trialkit {arguments}", "cyan"), text(purpose, "dim"))
    yield "\nNext"
    yield grid


def _suggest_commands(run: Run, summary: RunSummary) -> dict[str, str]:
    """Return useful commands, each with its purpose."""
    steps = {}
    if summary.count("cancelled") and run.state != "running" and not run.rescored:
        steps[f"run --resume {run.id}"] = "run what is left"

    first_failure = _find_first_failure(summary)
    if summary.comparison is not None and summary.comparison.changed_cases:
        changed = summary.comparison.changed_cases[0]
        steps[f"show {changed.head.trial[:8]}"] = "read the first changed case at head"
        steps[f"show {changed.base.trial[:8]}"] = "and at base"
    elif first_failure:
        steps[f"show {run.id} {first_failure.trial[:8]}"] = "read a trial"

    if summary.count("errored") and not run.rescored:
        steps[f"run --resume {run.id} --retry-errors"] = "try the errored trials again"
    if summary.count("failed") or summary.count("errored"):
        if summary.count("failed") + summary.count("errored") >= MIN_FAILURES_TO_SPLIT:
            steps[f"analyze {run.id}"] = "group the failures"
        steps[f"run --failed {run.id}"] = "after a fix, run only these cases"
    has_manual_scorer = any(scorer.manual for info in run.evals for scorer in info.scorers)
    can_add_scorer = not any(map(is_benchmark, summary.results))  # A benchmark's tests run only in an attempt.
    if summary.count("unscored") and can_add_scorer and not has_manual_scorer:
        steps[f"rescore {run.id}"] = "after adding a scorer, grade the outputs"
    return steps


def _find_first_failure(summary: RunSummary) -> FailureExample | None:
    for result in summary.results:
        for cause in result.causes:
            if cause.examples:
                return cause.examples[0]
    return None
