"""Markdown for a pull request's comment or a CI job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from trialkit.records.cases import format_case_id
from trialkit.records.comparisons import Comparison
from trialkit.records.run_summaries import RunSummary, VariantSummary, merge_causes
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.text import escape_control_codes, truncate
from trialkit.views.comparison import build_sections, format_compared_runs, format_headline
from trialkit.views.parts import build_parts_section
from trialkit.views.run_summary import (
    build_measure_rows,
    build_usage_row,
    format_result_title,
    format_status_counts,
    get_app_spend,
)
from trialkit.views.sections import Section, limit_lines
from trialkit.views.slices import build_slices_section
from trialkit.views.status import HEADLINES, display_status

MAX_BYTES = 65_536 - 100
"""GitHub's limit for a comment, less room for a workflow's marker. GitHub counts characters, so bytes are safe."""

_MAX_LINE_CHARACTERS = 1000
_STATUS_EMOJI = {"passed": "✅", "failed": "❌", "incomplete": "⚠️", "interrupted": "⚠️", "finished": "⏹️"}
_STATUSES_BY_SEVERITY = ["interrupted", "failed", "incomplete", "finished", "passed"]
_CLOSE_DETAILS = "\n\n</details>"
_TRUNCATION_NOTE = "\n\n_The rest is left out, to fit in a comment. `--json` has all of it._\n"

# This matches a Markdown symbol, an underscore at the edge of a word, or a leading list or heading marker.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=[-+= ]|$)")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")
# GitHub finds mentions, references, emoji and links after it has read the escapes, so a word joiner must break them.
_AUTOLINK_START = re.compile(r"[@#](?=\w)|:(?=[/\w+-]+:|//)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def comparison_markdown(comparison: Comparison, summaries: Sequence[RunSummary] = ()) -> str:
    """Report a comparison. Pass head's `summaries` if head was run for this comparison."""
    sections = build_sections(comparison)
    for section in _run_sections(summaries):
        sections.append(section._replace(title=f"Head: {section.title}", collapsed=True))
    title = _format_title(comparison.status, format_headline(comparison))
    return _render_document(title, sections, footer=f"Runs: {format_compared_runs(comparison)}")


def summary_markdown(*summaries: RunSummary, ranking: Comparison | None = None) -> str:
    """Report one run, or one run for each project together with the projects' ranking."""
    worst_status = min(map(display_status, summaries), key=_STATUSES_BY_SEVERITY.index)
    counts = {status: sum(summary.count(status) for summary in summaries) for status in TRIAL_STATUSES}
    reasons = [reason for summary in summaries for reason in summary.reasons]
    sections = [Section("Why", limit_lines(reasons))]
    if ranking is not None:
        for section in build_sections(ranking):
            sections.append(section._replace(title=f"Ranking: {section.title}"))
    sections.extend(_run_sections(summaries))
    run_ids = ", ".join(summary.run for summary in summaries)
    title = _format_title(worst_status, format_status_counts(counts))
    return _render_document(title, sections, footer=f"Run: {run_ids}")


def _format_title(status: str, description: str) -> str:
    return f"{_STATUS_EMOJI[status]} {HEADLINES[status]}: {description}"


def _run_sections(summaries: Sequence[RunSummary]) -> list[Section]:
    results = [result for summary in summaries for result in summary.results]
    warnings = list(dict.fromkeys(warning for summary in summaries for warning in summary.warnings))
    return [
        _results_section(results),
        build_slices_section(results),
        build_parts_section(results),
        Section("Warnings", limit_lines(warnings)),
        _usage_section(results),
        _failures_section(results),
    ]


def _results_section(results: list[VariantSummary]) -> Section:
    rows = []
    for result in results:
        title = format_result_title(result)
        for row in build_measure_rows(result):
            estimate = row.measure.estimate
            gate = row.gate.text if row.gate else ""
            rows.append([title, row.label, row.mean, row.interval, f"{estimate.n:,}", f"{estimate.missing:,}", gate])
            title = ""  # Only a variant's first row names it.
    headers = ["eval", "measure", "mean", "95% interval", "cases", "missing", "gate"]
    return Section("Results", headers=headers, rows=rows)


def _usage_section(results: list[VariantSummary]) -> Section:
    rows = []
    for result in results:
        if result.usage.calls:
            row = build_usage_row(get_app_spend(result))
            title = format_result_title(result)
            rows.append([title, row.calls, row.tokens_in, row.tokens_out, row.tokens_note, row.cost])
    return Section("Model calls", headers=["eval", "calls", "tokens in", "tokens out", "note", "cost"], rows=rows)


def _failures_section(results: list[VariantSummary]) -> Section:
    rows = []
    for result in results:
        for cause in merge_causes([result]):
            cause_cells = [format_result_title(result), f"{cause.trials:,} {cause.status}", cause.title]
            if not cause.examples:
                rows.append([*cause_cells, "", ""])
            for example, _ in cause.examples:
                rows.append([*cause_cells, format_case_id(example.case), example.detail])
                cause_cells = ["", "", ""]  # Only a cause's first row names it.
    return Section("What failed", headers=["eval", "trials", "cause", "such as", "detail"], rows=rows, collapsed=True)


def escape(text: str) -> str:
    """Return one line that renders literally, even in a table's cell, and that links to nothing and notifies nobody."""
    line = escape_control_codes(truncate(text, _MAX_LINE_CHARACTERS))
    line = _AUTOLINK_START.sub(r"\g<0>" + _WORD_JOINER, line)
    line = _MARKUP.sub(r"\\\g<0>", line)
    line = _LIST_NUMBER.sub(r"\g<0>\\", line)
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _render_document(title: str, sections: Iterable[Section], footer: str) -> str:
    """Render at most `MAX_BYTES`. Whole lines are dropped from the end, where the least important ones are."""
    body: list[str] = []
    for section in sections:
        if not section.is_empty:
            body.extend(_render_section(section))
    body.extend(["", escape(footer)])

    heading = f"## {title}"
    bytes_left = MAX_BYTES - len((heading + _CLOSE_DETAILS + _TRUNCATION_NOTE).encode())
    lines = [heading]
    closing_tag = ""
    for line in body:
        bytes_left -= len(line.encode()) + len("\n")
        if bytes_left < 0:
            return "\n".join(lines) + closing_tag + _TRUNCATION_NOTE
        if line.startswith("<details>"):
            closing_tag = _CLOSE_DETAILS
        elif line == "</details>":
            closing_tag = ""
        lines.append(line)
    return "\n".join(lines) + "\n"


def _render_section(section: Section) -> Iterator[str]:
    yield ""
    if section.collapsed:
        yield f"<details><summary>{escape(section.title)}</summary>"
    else:
        yield f"### {escape(section.title)}"
    if section.rows:
        headers, rows = section.table()
        yield ""
        yield _render_row(headers)
        yield "|" + " --- |" * len(headers)
        yield from map(_render_row, rows)
    if section.lines:
        yield ""
        for line in section.lines:
            yield f"- {escape(line)}"
    if section.collapsed:
        yield ""
        yield "</details>"


def _render_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"
