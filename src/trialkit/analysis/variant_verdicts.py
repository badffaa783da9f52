"""Splits a run's verdict into one for each eval and variant. They all pass only if the run does."""

from collections.abc import Iterator
from typing import Literal

from trialkit.records.cases import format_variant
from trialkit.records.run_summaries import RunSummary, VariantSummary, merge_causes
from trialkit.values.record import Record
from trialkit.values.text import escape_control_codes, pluralize, truncate
from trialkit.views.numbers import format_interval, format_percent
from trialkit.views.run_summary import format_status_counts

_MAX_CAUSES = 8


class VariantVerdict(Record):
    """The result of one eval and variant, as a test framework reports it."""

    status: Literal["passed", "failed", "skipped"]
    report: str
    """Plain text: why it did not pass, what failed, and the next command."""
    figures: str = ""
    """The trial counts and the pass rate, on one line."""
    run: str = ""
    warnings: list[str] = []


def split_verdict(summary: RunSummary) -> list[VariantVerdict]:
    """Return a verdict for each of the summary's results.

    A reason that concerns the whole run fails the results that have errors or unfinished trials. If none has any, it
    fails them all.
    """
    run_wide_reasons = []
    for reason in summary.reasons:
        if not any(_is_about(reason, result) for result in summary.results):
            run_wide_reasons.append(f"in the whole run, {reason}")
    if summary.status != "passed" and not summary.reasons:
        run_wide_reasons.append(f"the run is {summary.status}")

    any_is_incomplete = any(_is_incomplete(result) for result in summary.results)
    verdicts = []
    for result in summary.results:
        reasons = [reason for reason in summary.reasons if _is_about(reason, result)]
        if _is_incomplete(result) or not any_is_incomplete:
            reasons.extend(run_wide_reasons)
        verdicts.append(_build_verdict(summary, result, reasons))
    return verdicts


def _is_about(reason: str, result: VariantSummary) -> bool:
    return reason.startswith((f"{result.eval}: ", f"{result.eval} ({format_variant(result.variant)}): "))


def _is_incomplete(result: VariantSummary) -> bool:
    return bool(result.counts["errored"] or result.counts["cancelled"] or result.failed_with_scorer_errors)


def _build_verdict(summary: RunSummary, result: VariantSummary, reasons: list[str]) -> VariantVerdict:
    figures = _describe_result(result)
    warnings = [escape_control_codes(warning) for warning in summary.warnings]
    if not reasons:
        if result.counts["skipped"] == result.trials:
            return VariantVerdict("skipped", "every trial was skipped", figures, summary.run, warnings)
        return VariantVerdict("passed", "", figures, summary.run, warnings)

    lines = [*reasons, "", figures, *_describe_causes(result), ""]
    if result.causes and result.causes[0].examples:
        example = result.causes[0].examples[0]
        lines.append(f"To read a trial: trialkit show {summary.run} {example.trial[:8]}")
    lines.append(f"To see the whole run: trialkit show {summary.run}")
    return VariantVerdict("failed", escape_control_codes("\n".join(lines)), figures, summary.run, warnings)


def _describe_result(result: VariantSummary) -> str:
    counts = format_status_counts(result.counts)
    rate = result.pass_rate
    if rate.mean is None or rate.low is None:
        return counts
    interval = format_interval(rate.low, rate.high, "rate")
    return f"{counts}; pass rate {format_percent(rate.mean)} (95% interval {interval})"


def _describe_causes(result: VariantSummary) -> Iterator[str]:
    causes = merge_causes([result])
    for cause in causes[:_MAX_CAUSES]:
        yield f"\n{cause.trials:,} {cause.status}: {cause.title}"
        for example, _ in cause.examples:
            yield f"  {example.trial[:8]}  case {truncate(example.case, 40)}  {example.detail}".rstrip()
    if len(causes) > _MAX_CAUSES:
        yield f"\nand {pluralize(len(causes) - _MAX_CAUSES, 'more cause')}"
