"""Providers that need no server: `echo`, a Python function, and a JavaScript class."""

import asyncio
from typing import Any

from trialkit.promptfoo.documents.files import load_references
from trialkit.promptfoo.js_values import stringify, to_string
from trialkit.promptfoo.positions import ConfigDict
from trialkit.promptfoo.provider_protocol import ProviderCall, ProviderResponse
from trialkit.promptfoo.providers.definition import ProviderDefinition
from trialkit.promptfoo.providers.timing import Stopwatch
from trialkit.promptfoo.scripts.javascript import JavaScriptFunction
from trialkit.promptfoo.scripts.loading import Script, load_script
from trialkit.values.json_data import Json
from trialkit.values.text import truncate


class ProviderFailed(Exception):
    """A script or an app reported an error, or gave no output."""


class EchoProvider:
    """Answers with the prompt."""

    def __init__(self, definition: ProviderDefinition) -> None:
        self.id = definition.id
        self.label = definition.label
        self.config: Json = definition.config

    async def call(self, call: ProviderCall) -> ProviderResponse:
        return ProviderResponse(call.prompt, cost=0, token_usage={"prompt": 0, "completion": 0, "total": 0})


class ScriptProvider:
    """Calls `call_api(prompt, options, context)` in Python, or the method `callApi(prompt, context)` in JavaScript."""

    def __init__(self, definition: ProviderDefinition, script: Script, embedding_script: Script) -> None:
        context = definition.context
        self.id = definition.id
        self.label = definition.label
        self.config: Json = definition.config
        self._script = script
        self._embedding_script = embedding_script
        self._timeout: float | None = None
        self.workers: int | None = None
        """The most calls that a Python script can take at once, if its config says."""
        if not isinstance(script, JavaScriptFunction):
            self.config = load_references(definition.config, definition.position, context)
            limits = ConfigDict(definition.position, definition.config)
            context.problems.drop_wrong_types(limits, {"timeout": (int, float), "workers": (int,)})
            self._timeout = limits.get("timeout", 0) / 1000 or None
            self.workers = max(limits["workers"], 1) if "workers" in limits else None
            if script.interpreter:  # It answers one call at a time, and a call's wait would count as its latency.
                self.workers = 1
        config = {"basePath": str(context.folder), **self.config}
        self._options = {"id": self.id, "config": config, "env": context.configured_env}

    async def call(self, call: ProviderCall) -> ProviderResponse:
        stopwatch = Stopwatch()
        if isinstance(self._script, JavaScriptFunction):
            result = await self._script.call_method(self._options, "callApi", call.prompt, describe_call(call))
        else:
            result = await self._call_python(call)
        return read_result(result, self.label or self.id, stopwatch.read_milliseconds())

    async def _call_python(self, call: ProviderCall) -> Any:
        try:
            return await asyncio.wait_for(
                self._script.call(call.prompt, self._options, describe_call(call)), self._timeout
            )
        except TimeoutError:
            raise ProviderFailed(f"{self.label or self.id} took longer than its timeout") from None

    async def embed(self, text: str) -> list[float]:
        if isinstance(self._embedding_script, JavaScriptFunction):
            result = await self._embedding_script.call_method(self._options, "callEmbeddingApi", text)
        else:
            result = await self._embedding_script.call(text, self._options)
        return list(_read_field(result, "embedding", self.label or self.id))


def load_script_provider(definition: ProviderDefinition) -> ScriptProvider | None:
    reference = definition.path.removeprefix("python:")
    interpreter = to_string(definition.config.get("pythonExecutable") or "")
    script = load_script(reference, definition.position, definition.context, "call_api", interpreter)
    embedding_script = load_script(
        reference, definition.position, definition.context, "call_embedding_api", interpreter
    )
    if script is None or embedding_script is None:
        return None
    return ScriptProvider(definition, script, embedding_script)


def describe_call(call: ProviderCall) -> Json:
    """Return the `context` that scripts and transforms get."""
    prompt = {"raw": call.prompt_template, "label": call.prompt_label, "config": call.config}
    return {"vars": call.vars, "prompt": prompt, "test": call.test, "repeatIndex": call.repeat}


def read_result(result: Any, provider_name: str, latency_ms: float) -> ProviderResponse:
    """Convert a response in promptfoo's form, such as {"output": "Paris", "cost": 0.01}. Raises ProviderFailed."""
    return ProviderResponse(
        _read_field(result, "output", provider_name),
        latency_ms=_read_optional(result, "latencyMs", int | float) or latency_ms,
        cost=_read_optional(result, "cost", int | float),
        token_usage=_read_optional(result, "tokenUsage", dict) or {},
        finish_reason=_read_optional(result, "finishReason", str),
        is_refusal=result.get("isRefusal") is True,
        log_probs=_read_optional(result, "logProbs", list),
        metadata=_read_optional(result, "metadata", dict) or {},
    )


def _read_field(result: Any, field: str, provider_name: str) -> Any:
    if isinstance(result, dict) and result.get("error"):
        error = result["error"]
        raise ProviderFailed(f"{provider_name}: {error if isinstance(error, str) else stringify(error)}")
    if not isinstance(result, dict) or result.get(field) is None:
        shown = truncate(stringify(result), 200)
        raise ProviderFailed(f'{provider_name} gave no "{field}". It must give {{"{field}": ...}}, and gave {shown}')
    return result[field]


def _read_optional(result: Json, field: str, expected_type: Any) -> Any:
    value = result.get(field)
    return value if isinstance(value, expected_type) else None
