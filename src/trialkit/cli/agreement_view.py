"""The terminal output of `trialkit agreement`: how judges and reviewers compare."""

from collections.abc import Iterator
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trialkit.analysis.agreement import Agreement
from trialkit.analysis.reviewer_agreement import ReviewerAgreement
from trialkit.cli.terminal import table, text
from trialkit.records.cases import format_variant
from trialkit.values.short_names import shorten_names
from trialkit.values.text import pluralize, truncate
from trialkit.views.reviews import describe_review

_MAX_DISAGREEMENTS = 10


def agreement_view(result: Agreement) -> Iterator[Any]:
    """Yield the parts to print: the agreement, the pass rates, the confusion matrix and the disagreements."""
    name = result.eval
    if result.variant:
        name += f" ({format_variant(result.variant)})"
    yield text(f"{name}: {result.measure}", "bold")

    kappa = _format_kappa(result.kappa)
    agreed = f"agrees with {result.agreed:,} of {pluralize(result.n, 'manual grade')} ({result.agreement:.1%})"
    yield Padding.indent(text(f"{agreed}; kappa {kappa}"), 2)
    for line in _pass_rate_lines(result):
        yield Padding.indent(line, 2)

    yield ""
    yield _confusion_matrix(result)
    if result.disagreements:
        yield ""
        yield _disagreements_table(result)
    hidden = len(result.disagreements) - _MAX_DISAGREEMENTS
    if hidden > 0:
        yield text(f"  and {hidden:,} more, which --json lists", "dim")


def reviewer_agreement_view(result: ReviewerAgreement) -> Iterator[Any]:
    """Yield the parts to print: the agreement of each pair of reviewers, and the trials on which they disagree."""
    yield text(f"{result.eval}: {result.measure}, between reviewers", "bold")
    for pair in result.pairs:
        agreed = f"agree on {pair.agreed:,} of {pluralize(pair.n, 'trial')} ({pair.agreement:.1%})"
        yield Padding.indent(text(f"{' and '.join(pair.reviewers)} {agreed}; kappa {_format_kappa(pair.kappa)}"), 2)
    if not result.disagreements:
        return

    rows = table("look at", "case", "counts as", "reviewers disagree", indent=True)
    for dispute in result.disagreements[:_MAX_DISAGREEMENTS]:
        reviews = [truncate(describe_review(review), 80) for review in dispute.reviews]
        verdict = "pass" if dispute.passed else "fail"
        rows.add_row(text(dispute.trial[:8]), text(truncate(dispute.case, 20)), verdict, text("\n".join(reviews)))
    yield ""
    yield rows
    hidden = len(result.disagreements) - _MAX_DISAGREEMENTS
    if hidden > 0:
        yield text(f"  and {hidden:,} more, which --json lists", "dim")


def _format_kappa(kappa: float | None) -> str:
    if kappa is None:
        return "undefined, as every verdict is the same"
    return f"{kappa:.3f}"


def _confusion_matrix(result: Agreement) -> Table:
    headers = {"pass": "judge: pass", "fail": "judge: fail"}
    if any(counts["none"] for counts in result.confusion.values()):
        headers["none"] = "no verdict"
    matrix = table("", *headers.values(), right=tuple(headers.values()), indent=True)
    for manual_verdict, counts in result.confusion.items():
        cells = [f"{counts[judge_verdict]:,}" for judge_verdict in headers]
        matrix.add_row(text(f"manual: {manual_verdict}", "dim"), *cells)
    return matrix


def _disagreements_table(result: Agreement) -> Table:
    rows = table("look at", "case", "manual", "judge", "note", "judge's reason", indent=True)
    shown = result.disagreements[:_MAX_DISAGREEMENTS]
    case_names = shorten_names((disagreement.case for disagreement in shown), 20)
    for disagreement in shown:
        rows.add_row(
            text(disagreement.trial[:8]),
            text(case_names[disagreement.case]),
            text(disagreement.manual),
            text(disagreement.judge),
            text(truncate(disagreement.note, 40)),
            text(truncate(disagreement.reason, 60)),
        )
    return rows


def _pass_rate_lines(result: Agreement) -> Iterator[Text]:
    """Yield the judge's own pass rate, that rate corrected by the manual grades, and any reason to doubt it."""
    yield text(f"the judge passes {result.judge_rate:.1%} of {pluralize(result.trials, 'trial')}")
    rate = result.corrected
    if not rate:
        yield text("too few manual grades to correct that rate", "yellow")
        return
    basis = f"a random sample of {rate.n:,}" if rate.random else pluralize(rate.n, "manual grade")
    yield text(f"corrected by {basis}: {rate.mean:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%})")
    if not rate.random:
        yield text(
            "these trials were not drawn at random, or rows of the sample were left blank, so all these figures may "
            "be biased. `trialkit grade --sample N --file FILE` draws what is missing.",
            "yellow",
        )
    elif rate.n < result.n:
        unused_grades = pluralize(result.n - rate.n, "grade")
        first_ungraded_trial = (rate.next or "")[:8]
        yield text(
            f"{unused_grades} not drawn at random, or drawn after the ungraded trial {first_ungraded_trial}, "
            "counted toward agreement and kappa but not the corrected rate",
            "yellow",
        )
