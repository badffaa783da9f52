"""The wire format of OpenAI's older Completions API, which vLLM, llama.cpp and others also serve.

It differs from Chat Completions only in having a prompt and a text in place of messages, so that format reads it.
"""

from trialkit.models.wires.azure_urls import read_deployment
from trialkit.models.wires.openai_chat import OpenAIChat
from trialkit.models.wires.openai_embeddings import read_text_inputs
from trialkit.models.wires.wire_format import ParsedReply, WireFormat
from trialkit.records.chat_messages import SpanMessage
from trialkit.values.json_data import Json


class OpenAICompletions(WireFormat):
    """`POST /completions`."""

    path = "/completions"
    prompt_fields = ("prompt",)
    is_chat = True
    chat = OpenAIChat()

    def is_model_call(self, body: Json) -> bool:
        return "prompt" in body  # Azure and llama.cpp need no model.

    def read_model(self, url: str, body: Json) -> str:
        return super().read_model(url, body) or read_deployment(url)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return read_text_inputs(body["prompt"])

    def with_usage_requested(self, body: Json) -> Json | None:
        return self.chat.with_usage_requested(body)

    def read_reply(self, body: Json) -> ParsedReply:
        return self.chat.read_reply(_as_chat(body, "message"))

    def merge_events(self, events: list[Json]) -> Json:
        return self.chat.merge_events([_as_chat(event, "delta") for event in events])

    def has_token(self, event: Json) -> bool:
        return self.chat.has_token(_as_chat(event, "delta"))

    def is_last_event(self, event: Json) -> bool:
        return self.chat.is_last_event(event)

    def is_usage_event(self, event: Json) -> bool:
        return self.chat.is_usage_event(event)

    def has_every_choice(self, request_body: Json, merged_events: Json) -> bool:
        prompts = len(self.read_messages(request_body))
        return len(merged_events["choices"]) >= prompts * int(request_body.get("n") or 1)


def _as_chat(body: Json, message_field: str) -> Json:
    """Return a reply or an event with the text of each choice moved to where Chat Completions has it."""
    choices = []
    for choice in body.get("choices") or ():
        if "text" in choice:
            choice = choice | {message_field: {"content": choice["text"]}}
        elif "message" in choice:  # Mistral's streams on Bedrock say "message" where others say "delta".
            choice = choice | {message_field: choice["message"]}
        if not choice.get("finish_reason") and choice.get("stop_reason") in ("stop", "length", "tool_calls"):
            choice = choice | {"finish_reason": choice["stop_reason"]}  # Bedrock's name for it.
        choices.append(choice)
    return body | {"choices": choices}
