"""The interface of a wire format, and the records that pass through it.

A format implements the abstract methods. The other methods have defaults that suit an API with a fixed path, the
model's name in the body, a bearer token and server-sent events.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from trialkit.models.clouds.cloud import Cloud
from trialkit.models.wires.logprobs import TokenLogprob
from trialkit.models.wires.stream_decoding import ServerSentEventDecoder, StreamDecoder
from trialkit.records.chat_messages import ChatMessage, SpanMessage
from trialkit.records.spans import ToolCall
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json
from trialkit.values.record import Record


class Provider(Record):
    """A service that `tk.model` can call."""

    name: str
    """Its name in spans and in the price list."""
    base_url: str
    base_url_envs: tuple[str, ...] = ()
    """Environment variables that override `base_url`. The first one that is set counts."""
    key_envs: tuple[str, ...] = ()
    """Environment variables that hold the API key. The first one that is set counts."""
    bearer_token_envs: tuple[str, ...] = ()
    """Environment variables that hold a bearer token, for a provider whose API key goes in another header."""
    needs_key: bool = True
    version_path: str = ""
    """Added to a base URL that does not end with it, for a provider whose users are used to leaving it out."""
    default_port: int | None = None
    """If set, the base URL may be a bare host name."""
    renamed_fields: dict[str, str] = {}
    """Request fields that have another name at `base_url` than on the other servers that use its format."""
    key_header: str = ""
    """The header for the API key, if it is not the wire format's usual one."""
    max_embedding_batch: int = 256
    """The most texts that are embedded in one request."""
    cloud: Cloud | None = None
    """For a cloud: supplies the base URL, and the credentials if there is no API key."""
    hosts: str = ""
    """For a cloud: a regular expression that matches all of its hosts."""


class Prompt(Record):
    """What `tk.model` asks of a model, before it is put in a wire format."""

    messages: list[ChatMessage]
    tools: list[Json] = []
    """Each has `name`, `description` and `parameters`, except a provider's built-in tools, which have a `type`."""
    schema: Json | None = None
    """A JSON Schema for the reply."""
    strict: bool = False
    """Whether OpenAI's strict mode supports the schema."""
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    caching: bool = False
    """Whether to ask for Anthropic's prompt cache. Other models cache without being asked, or not at all."""
    model: str = ""
    """For a format in which models differ in what they accept. `address_request` puts the name in the request."""


class ParsedReply(Record):
    """What a provider's reply says, whichever wire format it came in."""

    model: str = ""
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    other_tool_calls: tuple[ToolCall, ...] = ()
    """Calls of the provider's built-in tools, and calls in choices after the first. Tool scorers must see them too."""
    finish_reason: str = ""
    """In OpenAI's words: "stop", "length", "tool_calls" or "content_filter". Empty if the reply is incomplete."""
    usage: Usage | None = None
    reported_usd: float | None = None
    """The cost, if the provider states it."""
    cache_write_1h: int = 0
    """Tokens written to the provider's one-hour prompt cache, which has its own price."""
    searches: int = 0
    """Web searches, which are billed one by one."""
    service_tier: str = ""
    speed: str = ""
    logprobs: list[TokenLogprob] | None = None
    native: Any = None
    """What the provider needs back unchanged on the next turn, such as signed reasoning."""
    error: Any = None
    """The provider's error, if it came inside a response with a successful status."""


class WireFormat(ABC):
    """How to recognize a request to one model API, and how to read the request and its reply.

    Methods that read JSON may raise any of `WRONG_SHAPE_ERRORS`. The reply then counts as unreadable.
    """

    path: str
    """The end of the URL's path, such as "/chat/completions"."""
    prompt_fields: tuple[str, ...]
    """The request fields that `read_messages` reads, the main one first. A span lists the others as options."""
    default_provider: str = "openai"
    """The provider that a gateway with no model of its own sends these requests to."""
    only_provider: str = ""
    """Set if one provider alone serves this format. Its prices then apply at any URL."""
    is_chat: bool = False
    stream_content_type: str = "text/event-stream"
    streams_json_array: bool = False
    """Whether a stream may also arrive as one JSON array of its events."""

    # Recognizing and reading a request

    def matches_path(self, path: str) -> bool:
        return path.endswith(self.path)

    def is_model_call(self, body: Json) -> bool:
        """Tell a model call from another request to the same path, such as one to a chat service's `/messages`."""
        return "model" in body and self.prompt_fields[0] in body

    def read_model(self, url: str, body: Json) -> str:
        """Return the name of the model that a request asks for, or "" if it names none."""
        return str(body.get("model") or "")

    @abstractmethod
    def read_messages(self, body: Json) -> list[SpanMessage]:
        """Return the conversation in a request."""

    def is_background(self, body: Json) -> bool:
        """Return whether the request only starts a job, whose result is fetched later."""
        return False

    def body_for_cache_key(self, body: Json) -> Json:
        """Return the request without the fields that vary between runs and do not affect the reply."""
        return body

    # Sending a request

    def address_request(self, model: str, body: Json) -> tuple[str, Json]:
        """Return the path and the final body of a request to `model`.

        A format that names the model in its URL, or streams from another URL, builds that path here.
        """
        return self.path, {"model": model} | body

    def readdress_request(self, model: str, url: str, body: Json) -> tuple[str, Json]:
        """Like `address_request`, for a request that a gateway received at `url`, which may choose streaming."""
        return self.address_request(model, {name: value for name, value in body.items() if name != "model"})

    def adapt_base_url(self, url: str) -> str:
        """Return the URL to which this format's paths are added, given the provider's base URL."""
        return url

    def request_headers(self, api_key: str) -> dict[str, str]:
        """Return the headers that the API requires, with names in lower case. `api_key` may be empty."""
        if not api_key:
            return {}
        return {"authorization": f"Bearer {api_key}"}

    def with_usage_requested(self, body: Json) -> Json | None:
        """Return a copy of the request that asks for token counts, or None if the reply will have them anyway.

        This is the only change made to an app's request. With None it is sent as it is, so a signature stays valid.
        """
        return None

    # Reading a reply

    @abstractmethod
    def read_reply(self, body: Json) -> ParsedReply:
        """Read a response body, or the result of `merge_events`."""

    def read_usage_headers(self, headers: Mapping[str, str]) -> Usage | None:
        """Return the token counts in a response's headers. They are used only if its body has none."""
        return None

    def new_stream_decoder(self) -> StreamDecoder:
        return ServerSentEventDecoder()

    def stream_to_lines(self, content: bytes) -> list[str]:
        """Return a stream as text for a recording. Each event's JSON must be on a line that starts with "data:"."""
        return content.decode(errors="replace").split("\n")

    def lines_to_stream(self, lines: list[str]) -> bytes:
        """Reverse `stream_to_lines`."""
        return "\n".join(lines).encode()

    def merge_events(self, events: list[Json]) -> Json:
        """Combine a stream's events into a body for `read_reply`. A stream that was cut must get no finish reason."""
        return {}

    def has_token(self, event: Json) -> bool:
        """Return whether an event carries generated output. The first that does sets the time to first token."""
        return False

    def is_last_event(self, event: Json) -> bool:
        return False

    def is_usage_event(self, event: Json) -> bool:
        """Return whether an event is there only because of `with_usage_requested`."""
        return False

    def has_every_choice(self, request_body: Json, merged_events: Json) -> bool:
        """Return whether a stream has begun all of the alternative replies that the request asked for."""
        return True


class EmbeddingFormat(WireFormat):
    """A wire format that `tk.model(...).embed` can also write."""

    @abstractmethod
    def build_request(self, texts: list[str]) -> Json:
        """Return the body of a request. `address_request` adds the model's name afterwards."""

    @abstractmethod
    def read_vectors(self, body: Json) -> list[list[float]]:
        """Return the embeddings in a response, in the order of the texts."""


class ChatFormat(WireFormat):
    """A wire format that `tk.model(...).chat` can also write."""

    providers: Mapping[str, Provider]
    """The services that use this format, by the prefix of a model's name: "openai" in "openai/gpt-5-mini"."""
    embedding_format: EmbeddingFormat | None = None
    """The format in which those services embed text, if they can."""
    is_chat: bool = True

    @abstractmethod
    def build_request(self, prompt: Prompt) -> Json:
        """Return the body of a request. `address_request` adds the model's name afterwards."""

    def serves(self, model: str) -> bool:
        """Return whether a provider with several formats uses this one for a model. The first to say so is used."""
        return True

    def translate_options(self, options: Json) -> Json:
        """Return the request fields for options that a user gave under OpenAI's names, such as `temperature`."""
        return options
