"""Show one trial in full in the terminal: its case, output, scores, errors, model calls, trace and logs."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trialkit.cli.terminal import STYLES, status_text, table, text
from trialkit.cli.trace_view import tokens_text, trace_view
from trialkit.config.output_options import format_duration, format_output
from trialkit.records.cases import Case, format_case_id, format_variant
from trialkit.records.outputs import Attachment
from trialkit.records.scores import Grade
from trialkit.records.spans import spend_by_purpose
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Spend
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize
from trialkit.views.reviews import describe_review, format_review_time, list_review_history

_LOG_LINES_AT_EACH_END = 1000


def trial_view(case: Case, result: GradedTrial) -> Iterator[Any]:
    """Yield the parts to print. A section with nothing in it is left out."""
    trial = result.trial
    yield _heading(result)
    if trial.reason:
        yield Padding.indent(text(trial.reason), 2)

    fields = {name: to_text(value) for name, value in case.fields.items()}
    yield from _section("Case", _key_value_table(fields.items()))
    if trial.ended == "returned":
        yield from _section("Output", text(to_text(trial.output)))
    yield from _section("Outputs", _outputs_table(trial))
    attachments = {name: _format_attachment(attachment) for name, attachment in trial.attachments.items()}
    yield from _section("Attachments", _key_value_table(attachments.items()))
    yield from _section("Scores", _scores_table(result))
    yield from _section("Reviews", _reviews_table(result))
    metrics = {name: f"{metric.value:g} {metric.unit}" for name, metric in trial.metrics.items()}
    yield from _section("Metrics", _key_value_table(metrics.items()))

    scorer_errors = [grade.error for grade in result.grades]
    for error in [trial.error, *scorer_errors]:
        if error:
            yield from _section(f"Error ({error.source})", text(error.traceback.rstrip() or error))
    yield from _section("Earlier tries", text("\n".join(str(error) for error in trial.retried_errors)))

    spending = spend_by_purpose(trial.spans)
    calls = {purpose: _format_spend(spend) for purpose, spend in spending.items() if spend.usage.calls}
    yield from _section("Model calls", _key_value_table(calls.items()))
    trace = trace_view(trial.spans, trial.attempt)
    if trace:
        yield ""
        yield trace
    yield from _section("Logs", _logs(trial))


def _heading(result: GradedTrial) -> Text:
    trial = result.trial
    case = f"case {trial.case}" if format_case_id(trial.case) else ""
    parts = [trial.eval, format_variant(trial.variant), case, f"repeat {trial.repeat}"]
    name = ", ".join(part for part in parts if part)
    return Text.assemble(
        (result.status.upper(), f"bold {STYLES[result.status]}"),
        text(f"  {name}  "),
        text(f"(trial {trial.id}, {format_duration(trial.duration)})", "dim"),
    )


def _section(title: str, body: Text | Table | None) -> Iterator[Any]:
    if body:
        yield text(f"\n{title}", "bold")
        yield Padding.indent(body, 2)


def _key_value_table(pairs: Iterable[tuple[str, str]]) -> Table | None:
    rows = table("", "")
    for name, value in pairs:
        rows.add_row(text(name, "dim"), text(value))
    return rows if rows.row_count else None


def _outputs_table(trial: Trial) -> Table | None:
    visible = [(name, output) for name, output in trial.outputs.items() if not output.hidden]
    return _key_value_table((output.label or name, format_output(output)) for name, output in visible)


def _scores_table(result: GradedTrial) -> Table | None:
    """List each check and grade with its status, name, value and reason."""
    rows = table("", "", "", "")
    for check in result.trial.checks:
        rows.add_row(status_text("passed" if check.passed else "failed"), text(check.name), "", text(check.reason))
    for grade in result.shown_grades:
        name = grade.measure
        if grade.source == "manual":
            name += " (manual)"
        if grade.partial:
            name += " (partial transcript)"
        if not grade.required:
            name += " (optional)"
        reason = grade.error.message if grade.error else grade.reason
        rows.add_row(status_text(_grade_status(grade)), text(name), grade.value_text, text(reason))
    return rows if rows.row_count else None


def _reviews_table(result: GradedTrial) -> Table | None:
    """List everything that each reviewer has said, including what they later replaced."""
    rows = table("", "", "")
    for grade in result.manual_grades:
        for review, state in list_review_history(grade.all_reviews):
            name = f"{grade.measure} ({state})" if state else grade.measure
            rows.add_row(text(name), text(format_review_time(review), "dim"), text(describe_review(review)))
    return rows if rows.row_count else None


def _grade_status(grade: Grade) -> str:
    if grade.passed is not None:
        return "passed" if grade.passed else "failed"
    if grade.error:
        return "errored"
    if grade.source == "manual":
        return "unscored"
    return "skipped"


def _format_attachment(attachment: Attachment) -> str:
    return f"{attachment.media_type}, {decimal(attachment.size)}"


def _format_spend(spend: Spend) -> str:
    usage = spend.usage
    calls = pluralize(usage.calls, "call")
    cost = f"cost {spend.cost}"
    if usage.cached_calls:
        calls += f" ({usage.cached_calls:,} replayed)"
        cost += f" ({spend.first_cost} when first made)"
    return f"{calls}, {tokens_text(usage)}, {cost}"


def _logs(trial: Trial) -> Text:
    """Lay the log out as plain lines, since a rich table is slow for a long one. Its middle may be left out."""
    lines: list[tuple[str, str]] = []
    for log in trial.logs:
        kind = log.kind
        body = log.text.rstrip("\n")
        if kind == "log" and "level" in log.data:  # It came from Python's logging module.
            kind = log.data["level"].lower()
            body = f"{log.data.get('logger')}: {body}"
        elif log.data:
            body = f"{body} {to_text(log.data)}"
        seconds = max(0, log.time - trial.started)
        prefix = f"{seconds:7.3f} s  {kind:8} "
        first_line, *other_lines = body.split("\n")
        lines.append((prefix, first_line))
        lines += [(" " * len(prefix), line) for line in other_lines]

    hidden = len(lines) - 2 * _LOG_LINES_AT_EACH_END
    if hidden > 1:
        notice = (f"[{pluralize(hidden, 'more line')}, which --json includes]", "")
        lines = [*lines[:_LOG_LINES_AT_EACH_END], notice, *lines[-_LOG_LINES_AT_EACH_END:]]
    return Text("\n").join(Text.assemble(text(prefix, "dim"), text(line)) for prefix, line in lines)
