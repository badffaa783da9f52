"""Renders Nunjucks templates."""

from collections.abc import Mapping
from typing import Any

from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.problems import Problems


class TemplateError(Exception):
    """A template cannot be rendered with these variables."""


def render(template: str, variables: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """Render a template once. The values of the variables are never rendered, so they may hold a model's output."""
    from jinja2.sandbox import SandboxedEnvironment

    return SandboxedEnvironment(keep_trailing_newline=True).from_string(template).render({"env": env, **variables})


def check_template(template: str, position: Position, problems: Problems) -> None:
    """Note a template's syntax errors, and the tags and filters in it that are not supported."""
