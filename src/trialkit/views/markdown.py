"""Markdown for a pull request's comment or a job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from trialkit.records.cases import format_variant
from trialkit.records.comparisons import Comparison, MeasureKind
from trialkit.records.run_summaries import Estimate, RunSummary, VariantSummary
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.text import escape_control_codes, truncate
from trialkit.views.comparison import HEADLINES, Section, headline, measure_text, number, sections, some, span
from trialkit.views.status import display_status

LIMIT = 65_536 - 100
"""GitHub's for a comment, less room for a workflow's mark. It counts characters, which never outnumber our bytes."""

_MARKS = {"passed": "✅", "failed": "❌", "incomplete": "⚠️", "interrupted": "⚠️", "finished": "⏹️"}
_CUT = "\n\n_The rest is left out, to fit in a comment. `--json` has all of it._\n"
_LONGEST_LINE = 1000
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=[-+= ]|$)")
_NUMBERED = re.compile(r"^\d+(?=[.)]( |$))")
# GitHub finds mentions, references, emoji and links after it has read the escapes, so a word joiner must break them.
_LINKED = re.compile(r"[@#](?=\w)|:(?=[/\w+-]+:|//)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)


def comparison_markdown(comparison: Comparison, summaries: Sequence[RunSummary] = ()) -> str:
    """`summaries` are those of head's run, where it was made for this comparison."""
    title = f"{_MARKS[comparison.status]} {HEADLINES[comparison.status]}: {headline(comparison)}"
    runs = (", " if comparison.ranked else " → ").join(comparison.runs)
    head = [part._replace(title=f"Head: {part.title}", folded=True) for part in _run_sections(summaries)]
    return _document(title, f"Runs: {runs}", [*sections(comparison), *head])


def summary_markdown(*summaries: RunSummary) -> str:
    """Of one run, or of a run for each project."""
    status = min(
        map(display_status, summaries), key=["interrupted", "failed", "incomplete", "finished", "passed"].index
    )
    counts = {name: sum(each.count(name) for each in summaries) for name in TRIAL_STATUSES}
    title = f"{_MARKS[status]} {HEADLINES[status]}: {', '.join(f'{n:,} {name}' for name, n in counts.items() if n)}"
    reasons = Section("Why", some([reason for each in summaries for reason in each.reasons]))
    return _document(title, f"Run: {', '.join(each.run for each in summaries)}", [reasons, *_run_sections(summaries)])


def _run_sections(summaries: Sequence[RunSummary]) -> list[Section]:
    tallies = [tally for summary in summaries for tally in summary.results]
    causes = [
        [
            *(cell * (at == 0) for cell in (_name(tally), f"{cause.count:,} {cause.status}", cause.cause)),
            e.case,
            e.detail,
        ]
        for tally in tallies
        for cause in tally.causes
        for at, e in enumerate(cause.examples)
    ]
    used = [
        [_name(t), f"{t.usage.calls:,}", f"{t.usage.input_tokens:,}", f"{t.usage.output_tokens:,}", str(t.cost)]
        for t in tallies
        if t.usage.calls
    ]
    figures = [row for tally in tallies for row in _figures(tally)]
    return [
        Section("Results", (), ["eval", "measure", "mean", "95% interval", "cases", "missing", "gate"], figures),
        Section("Warnings", some([warning for summary in summaries for warning in summary.warnings])),
        Section("Model calls", (), ["eval", "calls", "tokens in", "tokens out", "cost"], used),
        Section("What failed", (), ["eval", "trials", "cause", "such as", "detail"], causes, folded=True),
    ]


def _name(tally: VariantSummary) -> str:
    return tally.eval + f" ({format_variant(tally.variant)})" * bool(tally.variant)


def _figures(tally: VariantSummary) -> Iterator[list[str]]:
    words = {True: "meets", False: "under", None: "needs"}
    gates = {gate.measure: f"{words[gate.holds]} {gate.least:g}" for gate in tally.gates}

    def row(name: str, each: Estimate, kind: MeasureKind, unit: str = "") -> list[str]:
        figures = [number(each.mean, kind), span(each.low, each.high, kind), f"{each.n:,}", f"{each.missing:,}"]
        return [_name(tally) * (name == "pass_rate"), measure_text(name, unit), *figures, gates.get(name, "")]

    yield row("pass_rate", tally.pass_rate, "rate")
    yield from (row(name, each, "rate" if each.binary else "score") for name, each in tally.scores.items())
    yield from (row(name, each, "aggregate") for name, each in tally.aggregates.items())
    yield from (row(name, each, "metric", each.unit) for name, each in tally.metrics.items())


def escaped(text: str) -> str:
    """One line that shows as it is, in a table's cell too, and that links to nothing and notifies nobody."""
    line = _LINKED.sub("\\g<0>\u2060", escape_control_codes(truncate(text, _LONGEST_LINE)))
    line = _NUMBERED.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", line))
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _document(title: str, about: str, parts: Iterable[Section]) -> str:
    """Whole lines are dropped from the end, where the least important stand."""
    lines, room = [f"## {title}"], LIMIT - len(f"## {title}\n\n</details>{_CUT}".encode())
    folded = False
    for line in (*(line for part in parts if part.lines or part.rows for line in _lines(part)), "", escaped(about)):
        if (room := room - len(line.encode()) - 1) < 0:
            return "\n".join(lines) + "\n\n</details>" * folded + _CUT
        folded = line.startswith("<details>") or (folded and line != "</details>")
        lines.append(line)
    return "\n".join(lines) + "\n"


def _lines(section: Section) -> Iterator[str]:
    yield ""
    yield f"<details><summary>{escaped(section.title)}</summary>" if section.folded else f"### {escaped(section.title)}"
    if section.rows:
        headers, rows = section.filled()
        yield from ["", _row(headers), "|" + " --- |" * len(headers), *map(_row, rows)]
    if section.lines:
        yield from ["", *(f"- {escaped(line)}" for line in section.lines)]
    yield from ["", "</details>"] * section.folded


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escaped, cells))} |"
