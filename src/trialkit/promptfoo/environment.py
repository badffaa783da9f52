"""A config's `env`, and the `{{ env.NAME }}` placeholders that are filled in as it is read."""

from dataclasses import replace
from typing import Any

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.js_values import to_string
from trialkit.promptfoo.positions import Position, map_strings
from trialkit.promptfoo.secrets import find_secrets
from trialkit.promptfoo.templates.rendering import find_unset_variables, render_env


def extend_env(context: LoadContext, written: dict[str, Any]) -> LoadContext:
    """Return a context in which the variables of an `env` mapping override the earlier ones."""
    if not written:
        return context
    added = {name: render_env(to_string(value), context.env) for name, value in written.items() if value is not None}
    # `KEY: "{{ env.KEY }}"` must not set KEY to that text if the environment lacks it.
    added = {name: value for name, value in added.items() if not find_unset_variables(value, context.env)}
    context.secrets.update(find_secrets(added))
    return replace(context, env=context.env | added, configured_env=context.configured_env | added)


def render_env_in(value: Any, position: Position, context: LoadContext) -> Any:
    """Fill in the placeholders in every string of some data, and warn of the variables that are not set."""

    def fill_in(text: str, text_position: Position) -> str:
        if "env" not in text:
            return text
        for name in find_unset_variables(text, context.env):
            context.problems.warn(text_position, f"the environment variable {name} is not set")
        return render_env(text, context.env)

    return map_strings(value, fill_in, position)


def is_switched_on(context: LoadContext, variable: str) -> bool:
    return context.env.get(variable, "").lower() in ("1", "true", "yes")
