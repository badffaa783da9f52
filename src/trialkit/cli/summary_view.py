"""A run's summary for a person: the verdict, the figures, what failed and why, and the next command."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trialkit.cli.terminal import STYLES, status_text, table, text
from trialkit.config.output_options import format_duration
from trialkit.records.cases import format_variant
from trialkit.records.run_summaries import Estimate, RunSummary, VariantSummary, merge_causes
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trials import TRIAL_STATUSES, TrialStatus
from trialkit.records.usage import Spend
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize, truncate
from trialkit.views.comparison import HEADLINES, percent
from trialkit.views.status import display_status

_MOST_REASONS, _MOST_CAUSES, _MOST_LABELS = 8, 8, 20


def summary_view(run: Run, summary: RunSummary, repeat_view: str = "mean", path: str = "") -> Iterator[Any]:
    """`path` is that of a run outside the store, as a shell takes it."""
    if summary.comparison is not None and run.state != "running":
        from trialkit.cli.comparison_view import comparison_view

        yield from [*comparison_view(summary.comparison, next_steps=False), ""]
    yield from _headline(run, summary)
    for info, (_, tallies) in zip(run.evals, groupby(summary.results, lambda tally: tally.eval), strict=True):
        yield ""
        yield from _eval(info, list(tallies), repeat_view)
    yield from _suites(summary.results)
    yield from _causes(summary.results)
    for warning in [*run.broken.values(), *summary.warnings]:
        yield Text.assemble("\n", ("warning: ", "yellow"), text(warning))
    yield from _next(run, summary, path)


def _headline(run: Run, summary: RunSummary) -> Iterator[Any]:
    counts = ", ".join(f"{count:,} {status}" for status in TRIAL_STATUSES if (count := summary.count(status)))
    about: list[object] = [
        f"run {run.id}",
        run.project,
        run.rescored and f"a rescore of {run.rescored}",
        run.imported and f"imported from {run.imported}",
        run.temporary and "temporary",
    ]
    about += [run.finished and not run.imported and format_duration(run.finished - run.started)]
    status = display_status(summary)
    word = "RUNNING" if run.state == "running" else HEADLINES[status]
    details = text(f"({', '.join(map(str, filter(None, about)))})", "dim")
    if run.base and run.state != "running":
        yield Text.assemble(("Head", "bold"), f"  {counts}  ", details)
        return
    yield Text.assemble((word, f"bold {STYLES.get(status, '')}"), f"  {counts}  ", details)
    yield from (Padding.indent(text(reason), 2) for reason in summary.reasons[:_MOST_REASONS])
    if len(summary.reasons) > _MOST_REASONS:
        yield text(f"  and {len(summary.reasons) - _MOST_REASONS} more", "dim")


def format_eval_size(info: EvalInfo) -> str:
    """`100 cases × 2 variants × 3 repeats`."""
    others = [pluralize(n, noun) for n, noun in ((len(info.variants), "variant"), (info.repeats, "repeat")) if n > 1]
    return " × ".join([pluralize(info.cases, "case"), *others])


def _eval(info: EvalInfo, tallies: list[VariantSummary], view: str) -> Iterator[Any]:
    clustered = f", clustered by {info.cluster}" if info.cluster else ""
    yield Text.assemble(text(info.name, "bold"), "  ", text(format_eval_size(info) + clustered, "dim"))
    by_variant = any(tally.variant for tally in tallies)
    headers = ["variant"] * by_variant + [
        "measure",
        "mean",
        *[view] * (view != "mean"),
        "95% interval",
        "coverage",
        "gate" * any(tally.gates for tally in tallies),
    ]
    figures = table(*headers, right=("mean", view), indent=True)
    for tally in tallies:
        for at, row in enumerate(_rows(tally, view)):
            figures.add_row(*[text("" if at else truncate(format_variant(tally.variant), 60))] * by_variant, *row)
    yield figures
    shared = {k: v for k, v in tallies[0].details.items() if all(each.details.get(k) == v for each in tallies)}
    for tally in tallies:
        label = f"{truncate(format_variant(tally.variant), 60)}: " if len(tallies) > 1 else ""
        yield from (Padding.indent(text(label + note, "dim"), 2) for note in _notes(tally, info.repeats))
        yield from (Padding.indent(_detail(label + k, v), 2) for k, v in tally.details.items() if k not in shared)
    label = "every variant: " * (len(tallies) > 1)
    yield from (Padding.indent(_detail(label + name, detail), 2) for name, detail in shared.items())


def _rows(tally: VariantSummary, view: str) -> Iterator[list[Text]]:
    gates = {gate.measure: gate for gate in tally.gates if gate.least or gate.measure != "pass_rate"}

    def row(measure: str, estimate: Estimate, style: str, coverage: Text, unit: str = "") -> list[Text]:
        def number(value: float | None) -> str:
            return "–" if value is None else percent(value) if style == "%" else format(value, style)

        interval = f"{number(estimate.low)} to {number(estimate.high)}" if estimate.low is not None else ""
        if not interval and estimate.mean is not None:
            interval = "too few" if estimate.n < MIN_BOOTSTRAP_UNITS else "no spread"
        mark = text("")
        if gate := gates.get(measure):
            word, status = {True: ("meets", "passed"), False: ("under", "failed"), None: ("needs", "incomplete")}[
                gate.holds
            ]
            mark = status_text(status, f"{word} {f'{gate.least * 100:g}%' if style == '%' else f'{gate.least:g}'}")
        shown = [estimate.mean] if view == "mean" else [estimate.mean, getattr(estimate, view)]
        name = text("pass rate" if measure == "pass_rate" else measure + (f" ({unit})" if unit else ""))
        return [name, *(text(number(value), "bold") for value in shown), text(interval), coverage, mark]

    def coverage(estimate: Estimate, *notes: str) -> Text:
        line = ", ".join([f"{estimate.missing:,} missing", *filter(None, notes)])
        return text(line, "yellow" if estimate.missing else "dim")

    counts = [
        status_text(status, f"{tally.counts[status]:,} {status}") for status in TRIAL_STATUSES if tally.counts[status]
    ]
    yield row("pass_rate", tally.pass_rate, "%", Text(", ").join(counts))
    for name, score in tally.scores.items():
        notes = (pluralize(score.errors, "scorer error") * bool(score.errors), "optional" * (not score.required))
        yield row(name, score, "%" if score.binary else ".3f", coverage(score, *notes))
    yield from (row(name, each, ".3f", coverage(each)) for name, each in tally.aggregates.items())
    for name, metric in tally.metrics.items():
        yield row(name, metric, ",.0f" if abs(metric.mean or 0) >= 1000 else ".4g", coverage(metric), metric.unit)


def _notes(tally: VariantSummary, repeats: int) -> Iterator[str]:
    k = str(repeats)
    if repeats > 1 and (some := tally.pass_any[k]) is not None and (every := tally.pass_all[k]) is not None:
        left_out = tally.pass_k_left_out[k]
        note = f" ({pluralize(left_out, 'case')} with fewer finished repeats left out)" if left_out else ""
        yield f"pass@{k} {percent(some)}, pass^{k} {percent(every)}{note}"
    system = Spend(tally.usage, tally.cost, uncounted_calls=tally.uncounted_calls)
    spends = {"": system, "judges: ": tally.judges, "simulated users: ": tally.users}
    if used := [who + _spend(spend) for who, spend in spends.items() if spend.usage.calls]:
        yield "; ".join(used)


def _spend(spend: Spend) -> str:
    usage = spend.usage
    replayed = f" ({usage.cached_calls:,} replayed)" if usage.cached_calls else ""
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    if spend.uncounted_calls == usage.calls:
        tokens = "tokens unknown"
    elif spend.uncounted_calls:
        tokens += f" (not counting {pluralize(spend.uncounted_calls, 'call')} with no token counts)"
    return f"{pluralize(usage.calls, 'call')}{replayed}, {tokens}, cost {spend.cost}"


def _detail(name: str, detail: Any) -> Table | Text:
    """A dict of dicts, such as a confusion table, is a table."""
    if not (isinstance(detail, dict) and detail and all(isinstance(row, dict) for row in detail.values())):
        return text(f"{name}: {truncate(to_text(detail), 300)}")
    columns = list(dict.fromkeys(column for row in detail.values() for column in row))
    if max(len(columns), len(detail)) > _MOST_LABELS:
        return text(f"{name}: {len(detail):,} by {len(columns):,}, which --json shows", "dim")
    headers = [truncate(column, 14) for column in columns]
    made = table(name + " (expected ↓, given →)" * name.endswith("confusion"), *headers, right=tuple(headers))
    for label, row in detail.items():
        made.add_row(text(truncate(label, 30)), *(text(to_text(row.get(column, 0))) for column in columns))
    return made


def _suites(tallies: list[VariantSummary]) -> Iterator[Any]:
    totals: defaultdict[tuple[str, str], Counter[TrialStatus]] = defaultdict(Counter)
    for tally in filter(lambda each: each.suite, tallies):
        totals[tally.suite, format_variant(tally.variant)].update(tally.counts)
    made = table("suite", "variant", "trials")
    for (suite, variant), counts in totals.items():
        made.add_row(text(suite, "bold"), text(variant), text(", ".join(f"{n:,} {s}" for s, n in counts.items() if n)))
    yield from ["", made] if totals else []


def _causes(tallies: list[VariantSummary]) -> Iterator[Any]:
    causes = merge_causes(tallies)
    for eval, status, cause, count, examples in causes[:_MOST_CAUSES]:
        yield Text.assemble("\n", status_text(status, f"{count:,} {status}"), text(f"  {eval}: {cause}"))
        made = table("", "", "", indent=True)
        for example, tally in examples:
            where = truncate(" ".join([example.case, format_variant(tally.variant)]), 44)
            made.add_row(text(example.trial[:8], "dim"), text(where), text(example.detail))
        yield made
    if len(causes) > _MOST_CAUSES:
        yield text(f"\nand {pluralize(len(causes) - _MOST_CAUSES, 'more cause')}", "dim")


def _next(run: Run, summary: RunSummary, path: str = "") -> Iterator[Any]:
    steps = {}
    if summary.count("cancelled") and run.state != "running" and not run.rescored:
        steps[f"run --resume {run.id}"] = "run what is left"
    if summary.comparison is not None and (changed := summary.comparison.changed_cases):
        steps[f"show {changed[0].head.trial[:8]}"] = "read the first changed case at head"
        steps[f"show {changed[0].base.trial[:8]}"] = "and at base"
    elif first := next((cause.examples[0] for tally in summary.results for cause in tally.causes), None):
        steps[f"show {run.id} {first.trial[:8]}"] = "read a trial"
    if summary.count("errored") and not run.rescored:
        steps[f"run --resume {run.id} --retry-errors"] = "try the errored trials again"
    if summary.count("failed") or summary.count("errored"):
        steps[f"run --failed {run.id}"] = "after a fix, run only these cases"
    if summary.count("unscored") and not any(scorer.manual for info in run.evals for scorer in info.scorers):
        steps[f"rescore {run.id}"] = "after adding a scorer, grade the outputs"
    if path or run.imported:
        steps = {command: purpose for command, purpose in steps.items() if command.startswith("show")}
    made = table("", "", indent=True)
    for command, purpose in (steps or {f"trials {run.id}": "list the trials"}).items():
        made.add_row(text(f"trialkit {command.replace(run.id, path or run.id, 1)}", "cyan"), text(purpose, "dim"))
    yield from ["\nNext", made]
