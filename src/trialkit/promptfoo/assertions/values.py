"""An assertion's `value`: plain data, a template, the content of a file, or a script that computes it."""

from pathlib import Path
from typing import Any, NamedTuple

from trialkit.evals.parameters import format_path
from trialkit.promptfoo.assertions.json_text import parse_yaml
from trialkit.promptfoo.context import AssertionContext, LoadContext
from trialkit.promptfoo.positions import ConfigDict, Position
from trialkit.promptfoo.scripts.loading import Script, is_script_reference, load_script
from trialkit.promptfoo.templates.rendering import check_template, render


class Template(NamedTuple):
    """Text that is rendered with the test's variables."""

    text: str


def load_value(written: Any, position: Position, context: LoadContext) -> Any:
    """Return a Script, a Template, plain data, or a list of templates and plain data."""
    if isinstance(written, list):
        return [_load_item(item, position, context) for item in written]
    if isinstance(written, str) and written.startswith("file://") and is_script_reference(written):
        return load_script(written, position, context, python_function="get_assert")
    if isinstance(written, str) and written.startswith("package:"):
        context.problems.unsupported(position, 'a value from "package:"', "Call it from a file:// script")
    return _load_item(written, position, context)


def is_constant(value: Any) -> bool:
    if isinstance(value, list):
        return not any(isinstance(item, Template) for item in value)
    return not isinstance(value, Template | Script)


def render_value(value: Any, answer: AssertionContext, context: LoadContext) -> Any:
    if isinstance(value, Template):
        return render(value.text, answer.vars, context.env)
    if isinstance(value, list):
        return [render_value(item, answer, context) for item in value]
    return value


def has_template_syntax(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


def script_context(written: ConfigDict, answer: AssertionContext) -> dict[str, Any]:
    """Return the `context` argument of an assertion's JavaScript or Python."""
    response = answer.response
    optional_fields = {
        "cost": response.cost,
        "finishReason": response.finish_reason,
        "logProbs": response.log_probs,
        "metadata": response.metadata or None,
    }
    provider_response = {
        "output": answer.output,
        "providerTransformedOutput": response.output,
        "latencyMs": response.latency_ms,
        "tokenUsage": response.token_usage,
        "cached": response.cached,
        **_without_none(optional_fields),
    }
    context = {
        "prompt": answer.prompt,
        "vars": answer.vars,
        "test": answer.test,
        "provider": {"id": answer.provider.id, "label": answer.provider.label, "config": answer.provider.config},
        "providerResponse": provider_response,
        "config": written.get("config"),
        "logProbs": response.log_probs,
        "metadata": response.metadata or None,
    }
    return _without_none(context)


def read_file(reference: str, position: Position, context: LoadContext) -> str | None:
    """Return the text of a `file://` reference, or None after noting a problem."""
    file = (context.folder / reference.removeprefix("file://")).resolve()
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except OSError as error:
        context.problems.add(position, f"{format_path(file)} cannot be read: {error.strerror}")
        return None
    except UnicodeDecodeError:
        context.problems.add(position, f"{format_path(file)} is not UTF-8 text. Save it as UTF-8")
        return None
    context.files.add(file)
    return text


def _load_item(written: Any, position: Position, context: LoadContext) -> Any:
    if not isinstance(written, str):
        return written
    if written.startswith("file://"):
        return _load_file(written, position, context)
    if has_template_syntax(written):
        check_template(written, position, context.problems)
        return Template(written)
    return written


def _load_file(reference: str, position: Position, context: LoadContext) -> Any:
    suffix = Path(reference).suffix
    if suffix not in (".txt", ".json", ".yaml", ".yml"):
        context.problems.add(position, f'the value "{reference}" must be a .txt, .json or .yaml file, or a script')
        return None
    text = read_file(reference, position, context)
    if text is None:
        return None
    if suffix == ".txt":
        return text.strip()
    try:
        return parse_yaml(text)
    except ValueError as error:
        context.problems.add(position, f'"{reference}" cannot be read: {error}')
        return None


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
