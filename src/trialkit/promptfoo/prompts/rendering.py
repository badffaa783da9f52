"""Renders a prompt with the variables of a test."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from trialkit.promptfoo.js_values import parse_json, stringify
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.templates.rendering import check_strings, check_template, has_tags, render, render_strings
from trialkit.values.json_data import Json

_UNCLOSED_TAG = re.compile(r"\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", re.MULTILINE)
_RAW_BLOCK = re.compile(r"\{%\s*raw\s*%\}")
_VARIABLE_USE = re.compile(r"\{\{\s*([A-Za-z_]\w*)[^{}\s|]*\s*(?:\|[^}]+)?\}\}|\{%\s*(?:if|for\s+\w+\s+in)\s+(\w+)")
_NOT_JSON = object()


def render_prompt(template: str, variables: Json, untrusted: Collection[str], env: Mapping[str, str]) -> str:
    """Render a prompt. The variables that are not `untrusted` may be templates themselves.

    In a prompt that is JSON, each string is rendered by itself, so a quote in a variable cannot break the JSON.
    """
    data = _parse_if_json(template)
    if data is not _NOT_JSON:
        return stringify(render_strings(data, variables, env), indent=2)

    rendered_variables = dict(variables)
    for name, value in variables.items():
        is_template = isinstance(value, str) and has_tags(value) and name not in untrusted
        if is_template and list_variables(value) <= variables.keys():
            rendered_variables[name] = _render_text(value, variables, env)
    return _render_text(template, rendered_variables, env)


def check_prompt(template: str, position: Position, problems: Problems) -> None:
    data = _parse_if_json(template)
    if data is not _NOT_JSON:
        check_strings(data, position, problems)
    elif _is_literal(template):
        problems.warn(position, "a tag in this prompt is not closed on its line, so no variable in it is filled in")
    else:
        check_template(template, position, problems)


def list_variables(template: str) -> set[str]:
    """Return the names that a template prints, tests or loops over, by promptfoo's rough rule."""
    names = {printed or tested for printed, tested in _VARIABLE_USE.findall(template)}
    return names - {"env", *re.findall(r"\{%\s*for\s+(\w+)\s+in\b", template)}


@lru_cache(256)
def _parse_if_json(template: str) -> Any:
    try:
        return parse_json(template)
    except ValueError:
        return _NOT_JSON


def _render_text(template: str, variables: Json, env: Mapping[str, str]) -> str:
    return template if _is_literal(template) else render(template, variables, env)


def _is_literal(template: str) -> bool:
    """promptfoo does not render a text in which a tag is still open at the end of a line."""
    return _UNCLOSED_TAG.search(template) is not None and _RAW_BLOCK.search(template) is None
