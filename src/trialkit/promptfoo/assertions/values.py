"""An assertion's `value`: plain data, a template, the content of a file, or a script that computes it."""

from typing import Any, NamedTuple

from trialkit.promptfoo.context import AssertionContext, LoadContext
from trialkit.promptfoo.documents.files import DOCUMENT_SUFFIXES, find_files, load_reference, read_text
from trialkit.promptfoo.positions import ConfigDict, Position
from trialkit.promptfoo.scripts.loading import Script, is_script_reference, load_script
from trialkit.promptfoo.templates.rendering import check_template, has_tags, render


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
    files = find_files(reference, position, context)
    if len(files) > 1:
        context.problems.add(position, f'"{reference}" must name one file, and it matches {len(files)}')
    return read_text(files[0], position, context) if files else None


def _load_item(written: Any, position: Position, context: LoadContext) -> Any:
    if not isinstance(written, str):
        return written
    if written.startswith("file://"):
        return _load_file(written, position, context)
    if has_tags(written):
        check_template(written, position, context.problems)
        return Template(written)
    return written


def _load_file(reference: str, position: Position, context: LoadContext) -> Any:
    if reference.endswith(DOCUMENT_SUFFIXES):
        return load_reference(reference, position, context)
    if not reference.endswith(".txt"):
        context.problems.add(position, f'the value "{reference}" must be a .txt, .json or .yaml file, or a script')
        return None
    text = read_file(reference, position, context)
    return None if text is None else text.strip()


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
