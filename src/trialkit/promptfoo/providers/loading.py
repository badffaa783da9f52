"""Builds a provider from the way that a config writes it."""

from typing import Any, Literal

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.providers.protocol import Provider


def load_grader(
    written: Any, position: Position, context: LoadContext, kind: Literal["text", "embedding"] = "text"
) -> Provider | None:
    """Return the provider for a model-graded assertion, or None after noting a problem.

    `written` is the `provider` of the assertion, or of the test's options. If it is None, or has no provider of this
    kind, the result is promptfoo's default for the keys in the environment.
    """
    context.problems.unsupported(position, "a provider for grading")
    return None
