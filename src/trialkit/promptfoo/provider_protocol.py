"""What a provider is given, and what it returns."""

from typing import Any, Protocol, runtime_checkable

from trialkit.values.record import Record


class ProviderCall(Record):
    """One request to a provider."""

    prompt: str
    """The rendered prompt: text, or a list of chat messages as JSON."""
    vars: dict[str, Any] = {}
    config: dict[str, Any] = {}
    """Options from the prompt and the test, which override the provider's own."""
    prompt_template: str = ""
    prompt_label: str = ""
    test: dict[str, Any] = {}
    repeat: int = 0


class ProviderResponse(Record):
    """A provider's answer."""

    output: Any
    latency_ms: float = 0.0
    """How long the call took when it was first made, even if this run replayed it from the cache."""
    cost: float | None = None
    """In US dollars. None if it is not known."""
    token_usage: dict[str, Any] = {}
    """With promptfoo's keys: "prompt", "completion" and "total"."""
    cached: bool = False
    finish_reason: str | None = None
    is_refusal: bool = False
    """Whether the API marked the output as a refusal. False once a transform has changed the output."""
    log_probs: list[float] | None = None
    metadata: dict[str, Any] = {}


class Provider(Protocol):
    """A model or an app that answers prompts."""

    id: str
    label: str
    """Empty if the config gives none."""
    config: dict[str, Any]

    async def call(self, call: ProviderCall) -> ProviderResponse:
        """Return the answer. A call that fails raises an exception, which makes the trial or the score an error."""


@runtime_checkable
class EmbeddingProvider(Protocol):
    """A provider that can also turn text into a vector."""

    async def embed(self, text: str) -> list[float]: ...
