"""One trial in full."""

from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal
from rich.padding import Padding
from rich.text import Text

from trialkit.cli.terminal import STYLES, status_text, table, text
from trialkit.cli.trace_view import tokens_text, trace_view
from trialkit.config.output_options import format_duration, format_output
from trialkit.records.cases import Case, format_variant
from trialkit.records.outputs import Attachment
from trialkit.records.spans import spend_by_purpose
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Spend
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize

_LOG_ENDS = 1000


def trial_view(case: Case, result: GradedTrial) -> Iterator[Any]:
    trial = result.trial
    about = [trial.eval, format_variant(trial.variant), f"case {trial.case}", f"repeat {trial.repeat}"]
    details = text(f"(trial {trial.id}, {format_duration(trial.duration)})", "dim")
    heading = (result.status.upper(), f"bold {STYLES[result.status]}")
    yield Text.assemble(heading, text(f"  {', '.join(filter(None, about))}  "), details)
    if trial.reason:
        yield Padding.indent(text(trial.reason), 2)
    yield from _section("Case", _pairs({name: to_text(value) for name, value in case.fields.items()}))
    yield from _section("Output", text(to_text(trial.output)) if trial.ended == "returned" else None)
    yield from _section("Outputs", _outputs(trial))
    yield from _section("Attachments", _pairs({name: _attachment(kept) for name, kept in trial.attachments.items()}))
    yield from _section("Scores", _scores(result))
    yield from _section("Metrics", _pairs({name: f"{m.value:g} {m.unit}" for name, m in trial.metrics.items()}))
    for error in filter(None, [trial.error, *(grade.error for grade in result.grades)]):
        yield from _section(f"Error ({error.source})", text(error.traceback.rstrip() or error))
    yield from _section("Earlier tries", text("\n".join(map(str, trial.retried_errors))))
    spent = spend_by_purpose(trial.spans).items()
    yield from _section("Model calls", _pairs({whose: _spend(spend) for whose, spend in spent if spend.usage.calls}))
    if trace := trace_view(trial.spans, trial.attempt):
        yield from ["", trace]
    yield from _section("Logs", _logs(trial))


def _section(title: str, body: Any) -> Iterator[Any]:
    if body:
        yield from [text(f"\n{title}", "bold"), Padding.indent(body, 2)]


def _pairs(values: dict[str, str]) -> Any:
    made = table("", "")
    for name, value in values.items():
        made.add_row(text(name, "dim"), text(value))
    return made if values else None


def _scores(result: GradedTrial) -> Any:
    made = table("", "", "", "")
    for check in result.trial.checks:
        made.add_row(status_text("passed" if check.passed else "failed"), text(check.name), "", text(check.reason))
    for grade in result.grades:
        absent = "errored" if grade.error else "unscored" if grade.source == "manual" else "skipped"
        status = absent if grade.passed is None else "passed" if grade.passed else "failed"
        name = grade.measure + " (manual)" * (grade.source == "manual") + " (optional)" * (not grade.required)
        value = "" if grade.value is None else f"{grade.value:.3g}"
        made.add_row(status_text(status), text(name), value, text(grade.error.message if grade.error else grade.reason))
    return made if made.row_count else None


def _outputs(trial: Trial) -> Any:
    shown = {name: output for name, output in trial.outputs.items() if not output.hidden}
    made = table("", "")
    for name, output in shown.items():
        made.add_row(text(output.label or name, "dim"), text(format_output(output)))
    return made if shown else None


def _attachment(kept: Attachment) -> str:
    return f"{kept.media_type}, {decimal(kept.size)}"


def _spend(spend: Spend) -> str:
    usage = spend.usage
    replayed = f" ({usage.cached_calls:,} replayed)" * bool(usage.cached_calls)
    first = f" ({spend.first_cost} at first)" * bool(usage.cached_calls)
    return f"{pluralize(usage.calls, 'call')}{replayed}, {tokens_text(usage)}, cost {spend.cost}{first}"


def _logs(trial: Trial) -> Text:
    """Not a table, which is slow to lay out for a long log."""
    lines: list[tuple[str, str]] = []
    for log in trial.logs:
        kind, body = log.kind, log.text.rstrip("\n")
        if kind == "log" and "level" in log.data:
            kind, body = log.data["level"].lower(), f"{log.data.get('logger')}: {body}"
        elif log.data:
            body = f"{body} {to_text(log.data)}"
        prefix = f"{max(0, log.time - trial.started):7.3f} s  {kind:8} "
        lines += [(" " * len(prefix) if at else prefix, line) for at, line in enumerate(body.split("\n"))]
    if (over := len(lines) - 2 * _LOG_ENDS) > 1:
        lines[_LOG_ENDS:-_LOG_ENDS] = [(f"[{pluralize(over, 'more line')}, which --json has]", "")]
    return Text("\n").join(Text.assemble(text(prefix, "dim"), text(line)) for prefix, line in lines)
