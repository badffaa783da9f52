"""Shares a run's verdict out among its evals and variants, so that all of them pass only if the run does."""

from collections.abc import Iterator
from typing import Literal

from trialkit.records.cases import format_variant
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.record import Record
from trialkit.values.text import escape_control_codes, pluralize, truncate

_MOST_CAUSES = 8


class VariantVerdict(Record):
    status: Literal["passed", "failed", "skipped"]
    report: str
    """Plain text: why it did not pass, what failed, and the next command."""
    figures: str = ""
    run: str = ""
    warnings: list[str] = []


def split_verdict(summary: RunSummary) -> list[VariantVerdict]:
    """One for each of the results. A rule of the whole run falls on those with errors or unfinished trials, or all."""
    tallies = summary.results
    own = [[reason for reason in summary.reasons if reason.startswith(_prefixes(tally))] for tally in tallies]
    claimed = {reason for reasons in own for reason in reasons}
    shared = [f"in the whole run, {reason}" for reason in summary.reasons if reason not in claimed]
    if summary.status != "passed" and not summary.reasons:
        shared = [f"the run is {summary.status}"]
    troubled = [
        bool(tally.counts["errored"] or tally.counts["cancelled"] or tally.failed_with_scorer_errors)
        for tally in tallies
    ]
    return [
        _outcome(summary, tally, reasons + (shared if trouble or not any(troubled) else []))
        for tally, reasons, trouble in zip(tallies, own, troubled, strict=True)
    ]


def _prefixes(tally: VariantSummary) -> tuple[str, ...]:
    return f"{tally.eval}: ", f"{tally.eval} ({format_variant(tally.variant)}): "


def _outcome(summary: RunSummary, tally: VariantSummary, reasons: list[str]) -> VariantVerdict:
    figures, warnings = (
        escape_control_codes(_figures(tally)),
        [escape_control_codes(warning) for warning in summary.warnings],
    )
    if not reasons:
        skipped = tally.counts["skipped"] == tally.trials
        report = "every trial was skipped" * skipped
        return VariantVerdict("skipped" if skipped else "passed", report, figures, summary.run, warnings)
    lines = [*reasons, "", figures, *_causes(tally), ""]
    if tally.causes:
        lines.append(f"To read a trial: trialkit show {summary.run} {tally.causes[0].examples[0].trial[:8]}")
    lines.append(f"To see the whole run: trialkit show {summary.run}")
    return VariantVerdict("failed", escape_control_codes("\n".join(lines)), figures, summary.run, warnings)


def _figures(tally: VariantSummary) -> str:
    counts, rate = ", ".join(f"{tally.counts[s]:,} {s}" for s in TRIAL_STATUSES if tally.counts[s]), tally.pass_rate
    if rate.mean is None or rate.low is None:
        return counts
    return f"{counts}; pass rate {rate.mean:.4g} (95% interval {rate.low:.2f} to {rate.high:.2f})"


def _causes(tally: VariantSummary) -> Iterator[str]:
    for cause in tally.causes[:_MOST_CAUSES]:
        yield f"\n{cause.count:,} {cause.status}: {cause.cause}"
        yield from (f"  {e.trial[:8]}  case {truncate(e.case, 40)}  {e.detail}".rstrip() for e in cause.examples)
    if (more := len(tally.causes) - _MOST_CAUSES) > 0:
        yield f"\nand {pluralize(more, 'more cause')}"
