"""One trial in full."""

from collections.abc import Iterator
from typing import Any

from rich.padding import Padding
from rich.text import Text
from rich.tree import Tree

from trialkit.cli.terminal import STYLES, status_text, table, text
from trialkit.core.cases import Case, variant_text
from trialkit.core.columns import duration_text, output_text
from trialkit.core.spans import Span
from trialkit.core.trials import Result
from trialkit.core.values import text_of


def trial_view(case: Case, result: Result) -> Iterator[Any]:
    trial = result.trial
    about = [trial.eval, variant_text(trial.variant), f"case {trial.case}", f"repeat {trial.repeat}"]
    details = text(f"(trial {trial.id}, {duration_text(trial.duration)})", "dim")
    heading = (result.status.upper(), f"bold {STYLES[result.status]}")
    yield Text.assemble(heading, text(f"  {', '.join(filter(None, about))}  "), details)
    if trial.reason:
        yield Padding.indent(text(trial.reason), 2)
    yield from _section("Case", _pairs({name: text_of(value) for name, value in case.fields.items()}))
    yield from _section("Output", text(text_of(trial.output)) if trial.ended == "returned" else None)
    yield from _section("Outputs", _pairs({o.label or name: output_text(o) for name, o in trial.outputs.items()}))
    yield from _section("Scores", _scores(result))
    yield from _section("Metrics", _pairs({name: f"{m.value:g} {m.unit}" for name, m in trial.metrics.items()}))
    for error in filter(None, [trial.error, *(grade.error for grade in result.grades)]):
        yield from _section(f"Error ({error.source})", text(error.traceback.rstrip() or error))
    yield from _section("Earlier tries", text("\n".join(map(str, trial.tries))))
    yield from _section("Trace", _trace(trial.spans))
    yield from _section("Logs", text("".join(log.text.rstrip("\n") + "\n" for log in trial.logs).rstrip()))


def _section(title: str, body: Any) -> Iterator[Any]:
    if body:
        yield from [text(f"\n{title}", "bold"), Padding.indent(body, 2)]


def _pairs(values: dict[str, str]) -> Any:
    made = table("", "")
    for name, value in values.items():
        made.add_row(text(name, "dim"), text(value))
    return made if values else None


def _scores(result: Result) -> Any:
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


def _trace(spans: tuple[Span, ...]) -> Tree | None:
    root = Tree("", hide_root=True, guide_style="dim")
    nodes: dict[int | None, Tree] = {}
    for span in spans:
        took = "unfinished" if span.duration is None else duration_text(span.duration)
        label = Text.assemble(
            text(span.name), text(f"  {span.kind}, {took}", "dim"), text(f"  {span.error or ''}", "red")
        )
        nodes[span.id] = nodes.get(span.parent, root).add(label)
    return root if spans else None
