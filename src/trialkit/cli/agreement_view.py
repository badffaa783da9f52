"""A judge against manual grades, for a person."""

from collections.abc import Iterator
from typing import Any

from rich.padding import Padding
from rich.text import Text

from trialkit.analysis.agreement import Agreement
from trialkit.cli.terminal import table, text
from trialkit.records.cases import format_variant
from trialkit.values.text import pluralize, truncate

_MOST_SHOWN = 10


def agreement_view(found: Agreement) -> Iterator[Any]:
    name = found.eval + (f" ({format_variant(found.variant)})" if found.variant else "")
    yield text(f"{name}: {found.measure}", "bold")
    kappa = "undefined, as every verdict is the same" if found.kappa is None else f"{found.kappa:.3f}"
    agreed = f"agrees with {found.agreed:,} of {pluralize(found.n, 'manual grade')} ({found.agreement:.1%})"
    yield from (Padding.indent(line, 2) for line in (text(f"{agreed}; kappa {kappa}"), *_rates(found)))
    verdicts = {"pass": "judge: pass", "fail": "judge: fail"}
    verdicts |= {"none": "no verdict"} if any(row["none"] for row in found.confusion.values()) else {}
    confusion = table("", *verdicts.values(), right=tuple(verdicts.values()), indent=True)
    for manual, row in found.confusion.items():
        confusion.add_row(text(f"manual: {manual}", "dim"), *(f"{row[verdict]:,}" for verdict in verdicts))
    yield from ["", confusion]
    cases = table("look at", "case", "manual", "judge", "note", "judge's reason", indent=True)
    for each in found.disagreements[:_MOST_SHOWN]:
        cells = (each.trial[:8], truncate(each.case, 20), each.manual, each.judge, truncate(each.note, 40))
        cases.add_row(*map(text, cells), text(truncate(each.reason, 60)))
    yield from ["", cases] if found.disagreements else []
    if (more := len(found.disagreements) - _MOST_SHOWN) > 0:
        yield text(f"  and {more:,} more, which --json lists", "dim")


def _rates(found: Agreement) -> Iterator[Text]:
    yield text(f"the judge passes {found.judge_rate:.1%} of {pluralize(found.trials, 'trial')}")
    if not (rate := found.corrected):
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
    elif rate.n < found.n:
        yield text(
            f"{pluralize(found.n - rate.n, 'grade')} not drawn at random, or drawn after trial {(rate.next or '')[:8]} "
            "which has none, went into agreement and kappa alone",
            "yellow",
        )
