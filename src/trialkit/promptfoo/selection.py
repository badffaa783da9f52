"""The lists `providers` and `prompts`, with which a test or a provider chooses what it runs with."""

from typing import Any

from trialkit.promptfoo.prompts.loading import Prompt
from trialkit.promptfoo.providers.loading import Target
from trialkit.promptfoo.testcases.prepared import PreparedTest


def allows_prompt(target: Target, prompt: Prompt) -> bool:
    return is_selected(list_names(prompt), target.allowed_prompts)


def applies_to(test: PreparedTest, target: Target, prompt: Prompt) -> bool:
    """Whether a test's `providers` and `prompts` select this pair."""
    has_provider = is_selected(list_names(target), test.definition.get("providers"))
    return has_provider and is_selected(list_names(prompt), test.definition.get("prompts"))


def list_names(item: Target | Prompt) -> list[str]:
    """Return the names by which a list of `providers` or `prompts` can select something."""
    if isinstance(item, Prompt):
        return [item.label, item.id, item.name]
    return [item.provider.label, item.provider.id]


def is_selected(names: list[str], selectors: list[Any] | None) -> bool:
    """A selector is a whole name, the part before a colon, or the start of a name followed by "*". None selects all."""
    if selectors is None:
        return True
    for selector in map(str, selectors):
        prefix = selector.removesuffix("*") if selector.endswith("*") else f"{selector}:"
        if any(name == selector or name.startswith(prefix) for name in names if name):
            return True
    return False
