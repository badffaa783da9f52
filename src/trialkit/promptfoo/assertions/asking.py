"""Builds a judge's prompt from its template, and sends it."""

from typing import Any

from trialkit.promptfoo.assertions.check import Check
from trialkit.promptfoo.assertions.values import read_file
from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.js_values import parse_json, stringify
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.scripts.loading import Script, is_script_reference, load_script
from trialkit.promptfoo.templates.rendering import check_strings, check_template, render, render_strings
from trialkit.scorers.reading import quote
from trialkit.scorers.verdicts import NoVerdict


def load_rubric_prompts(written: Any, steps: int, position: Position, context: LoadContext) -> tuple[str | Script, ...]:
    """Return the templates that a `rubricPrompt` gives. An assertion that asks in several steps takes a list."""
    if not written:
        return ()
    if steps == 1:
        return (_load_rubric_prompt(written, position, context),)
    if not isinstance(written, list):
        context.problems.add(position, f"for this assertion, rubricPrompt must be a list of {steps} prompts")
        return ()
    prompts = [item.get("content", "") if isinstance(item, dict) else item for item in written]
    return tuple(_load_rubric_prompt(prompt, position, context) for prompt in prompts)


async def ask_judge(check: Check, default_prompt: str, variables: dict[str, Any], step: int = 0) -> str:
    """Return the judge's reply as text. The values of the variables are inserted as they are, and never rendered."""
    assertion = check.assertion
    template: Any = default_prompt
    if step < len(assertion.rubric_prompts):
        template = assertion.rubric_prompts[step] or default_prompt
    if isinstance(template, Script):
        template = _as_text(await template.call())

    variables = check.answer.vars | variables
    printable = {name: _make_printable(value) for name, value in variables.items()}
    try:
        messages = parse_json(template)
    except ValueError:
        prompt = render(template, printable, assertion.context.env)
    else:
        prompt = stringify(render_strings(messages, printable, assertion.context.env))

    assert assertion.judge
    call = ProviderCall(prompt, variables, config=assertion.judge_options or {}, prompt_template=prompt)
    response = await assertion.judge.call(call)
    if response.output is None or not _as_text(response.output).strip():
        raise unreadable(check, "", "it is empty")
    return _as_text(response.output)


def output_for_judge(check: Check) -> Any:
    """promptfoo parses an output that is JSON, so the judge sees it with no spacing."""
    try:
        return parse_json(check.text)
    except ValueError:
        return check.text


def unreadable(check: Check, reply: str, why: str) -> NoVerdict:
    position = check.assertion.written.position
    return NoVerdict("scorer", f"{position}: the judge's reply {quote(reply)} is not a verdict: {why}")


def _load_rubric_prompt(written: Any, position: Position, context: LoadContext) -> str | Script:
    if isinstance(written, list):
        written = [_read_if_file(item, position, context) for item in written]
    elif isinstance(written, str) and written.startswith("file://") and is_script_reference(written):
        if ".py" in written:
            context.problems.unsupported(position, "a rubricPrompt in Python", "Use a text or JavaScript file")
        return load_script(written, position, context, python_function="") or ""

    template = _as_text(_read_if_file(written, position, context))
    try:
        check_strings(parse_json(template), position, context.problems)
    except ValueError:
        check_template(template, position, context.problems)
    return template


def _read_if_file(written: Any, position: Position, context: LoadContext) -> Any:
    if isinstance(written, str) and written.startswith("file://"):
        return read_file(written, position, context) or ""
    return written


def _make_printable(value: Any) -> Any:
    """Turn objects into JSON, since a template would print them as "[object Object]"."""
    if isinstance(value, list):
        return [stringify(item) if isinstance(item, dict | list) else item for item in value]
    return stringify(value) if isinstance(value, dict) else value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else stringify(value)
