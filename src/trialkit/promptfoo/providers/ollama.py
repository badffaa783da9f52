"""Ollama's own API, which has options such as `num_ctx` that its OpenAI-compatible one lacks."""

from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from trialkit.models.exchange import Request, Response, Send
from trialkit.models.wires.ollama import OllamaChat, OllamaEmbed, OllamaGenerate, merge_lines
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.providers.chat_prompts import parse_messages
from trialkit.promptfoo.providers.model_provider import ModelProvider, add_thinking, pick
from trialkit.values.json_data import Json

_MODEL_OPTIONS = (
    *("num_predict", "num_keep", "seed", "top_k", "top_p", "min_p", "typical_p", "repeat_last_n", "temperature"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty", "stop", "num_ctx", "num_batch", "num_gpu"),
    *("main_gpu", "use_mmap", "num_thread", "draft_num_predict", "tfs_z", "num_gqa", "f16_kv", "logits_all"),
    *("vocab_only", "low_vram", "use_mlock", "embedding_only", "rope_frequency_base", "rope_frequency_scale"),
    *("penalize_newline", "mirostat", "mirostat_tau", "mirostat_eta"),
)
_SHARED_OPTIONS = {*_MODEL_OPTIONS, "passthrough", "showThinking"}


class _OllamaModel(ModelProvider):
    """As in promptfoo, only the provider's own options apply, and not those of a prompt or a test."""

    request_options: ClassVar[tuple[str, ...]]

    def add_options(self, body: Json) -> Json:
        passthrough = dict(self.config.get("passthrough", {}))
        options = pick(self.config, *_MODEL_OPTIONS) | passthrough.pop("options", {})
        return (
            {"model": self.model, **body, "options": options} | pick(self.config, *self.request_options) | passthrough
        )

    def make_sender(self, request: Request) -> Send:
        send = super().make_sender(request)

        async def send_and_merge(content: bytes) -> Response:
            response = await send(content)
            if response.status >= 300 or not isinstance(response.body, bytes):
                return response
            return replace(response, body=msgspec.json.encode(merge_lines(response.body)))

        return send_and_merge


class OllamaCompletionProvider(_OllamaModel):
    """`POST /api/generate`."""

    wire = OllamaGenerate()
    request_options = ("think", "keep_alive", "format", "truncate", "suffix", "system", "template", "raw")
    own_options = {*_SHARED_OPTIONS, *request_options}

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        return self.add_options({"prompt": call.prompt, "stream": False})

    def read_output(self, reply: Json, config: Json) -> Any:
        return add_thinking(reply["response"], reply.get("thinking"), self.config)


class OllamaChatProvider(_OllamaModel):
    """`POST /api/chat`."""

    wire = OllamaChat()
    request_options = ("think", "keep_alive", "format", "truncate")
    own_options = {*_SHARED_OPTIONS, *request_options, "tools"}

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        tools = self.render_option("tools", call, self.config)
        return self.add_options({"messages": parse_messages(call.prompt), "tools": tools})

    def read_output(self, reply: Json, config: Json) -> Any:
        message = reply["message"]
        content = message.get("content", "")
        calls = [_convert_tool_call(call["function"]) for call in message.get("tool_calls") or ()]
        if not calls:
            return add_thinking(content, message.get("thinking"), self.config)
        return {"content": content, "tool_calls": calls} if content.strip() else calls


class OllamaEmbeddingsProvider(_OllamaModel):
    """`POST /api/embed`."""

    wire = OllamaEmbed()
    request_options = ("keep_alive", "truncate", "dimensions")
    own_options = {*_SHARED_OPTIONS, *request_options}

    async def embed(self, text: str) -> list[float]:
        reply, _ = await self.post(self.add_options({"input": text, "truncate": False}), self.config)
        return list(reply["embeddings"][0])


def _convert_tool_call(function: Json) -> Json:
    arguments = function.get("arguments", {})
    if not isinstance(arguments, str):
        arguments = stringify(arguments)
    return {"function": {"name": function["name"], "arguments": arguments}}
