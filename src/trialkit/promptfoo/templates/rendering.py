"""Renders Nunjucks templates."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trialkit.promptfoo.positions import Position, map_strings
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.templates.errors import TemplateError as TemplateError
from trialkit.promptfoo.templates.plain import parse_plain_template

_PLACEHOLDER = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_ENV_REFERENCE = re.compile(r"""\benv(?:\.(\w+)|\[['"]([^'"]+)['"]\])""")


def render(template: str, variables: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """Render a template once. The values of the variables are never rendered, so they may hold a model's output."""
    if not has_tags(template):
        return template
    plain = parse_plain_template(template)
    if plain is not None:
        return plain.fill_in(variables)

    from trialkit.promptfoo.templates.interpreter import run_template
    from trialkit.promptfoo.templates.parsing import parse_template

    return run_template(parse_template(template), {"env": env, **variables})


def render_strings(value: Any, variables: Mapping[str, Any], env: Mapping[str, str]) -> Any:
    """Render every string in some data, at any depth. Keys are left as they are."""
    return map_strings(value, lambda text, _: render(text, variables, env))


def render_env(template: str, env: Mapping[str, str]) -> str:
    """Render only the placeholders that read `env`. One whose variable is not set stays, unless it has a filter."""

    def replace(placeholder: re.Match[str]) -> str:
        text = placeholder[0]
        reference = _ENV_REFERENCE.search(text)
        if reference and ("|" in text or (reference[1] or reference[2]) in env):
            with suppress(TemplateError):
                return render(text, {}, env)
        return text

    if "env" not in template:
        return template
    return _PLACEHOLDER.sub(replace, template)


def find_unset_variables(template: str, env: Mapping[str, str]) -> list[str]:
    """Return the environment variables that a template prints, and that are not set."""
    return [name for name in re.findall(r"\{\{\s*env\.(\w+)\s*\}\}", template) if name not in env]


def check_template(template: str, position: Position, problems: Problems) -> None:
    """Note a template's syntax errors, and the tags and filters in it that are not supported."""
    if not has_tags(template) or parse_plain_template(template) is not None:
        return
    from trialkit.promptfoo.templates.interpreter import find_unsupported
    from trialkit.promptfoo.templates.parsing import parse_template

    try:
        tree = parse_template(template)
    except TemplateError as error:
        problems.add(position, str(error))
        return
    for feature in find_unsupported(tree):
        problems.unsupported(position, f"{feature} in a template")


def check_strings(value: Any, position: Position, problems: Problems) -> None:
    """Check every string in some data as a template."""
    map_strings(value, lambda text, where: check_template(text, where or position, problems), position)


def has_tags(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text
