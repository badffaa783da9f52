"""The wire formats that trialkit can read and write.

To add one, write a module with a subclass of `WireFormat` (or of `ChatFormat`, if `tk.model` should speak it), and list
an instance in `WIRE_FORMATS`. Its calls are then traced, priced, cached and counted against the budget.
"""

from trialkit.models.wires.anthropic_messages import AnthropicMessages
from trialkit.models.wires.anthropic_vertex import AnthropicOnVertex
from trialkit.models.wires.bedrock_converse import BedrockConverse
from trialkit.models.wires.bedrock_embeddings import BedrockEmbeddings
from trialkit.models.wires.bedrock_invoke import BedrockInvoke
from trialkit.models.wires.gemini_content import GeminiContent
from trialkit.models.wires.gemini_embeddings import GeminiEmbeddings
from trialkit.models.wires.openai_chat import OpenAIChat
from trialkit.models.wires.openai_completions import OpenAICompletions
from trialkit.models.wires.openai_embeddings import OpenAIEmbeddings
from trialkit.models.wires.openai_responses import OpenAIResponses
from trialkit.models.wires.wire_format import WireFormat

WIRE_FORMATS: list[WireFormat] = [
    OpenAIChat(),
    OpenAIResponses(),
    AnthropicMessages(),
    OpenAIEmbeddings(),
    OpenAICompletions(),  # After Chat Completions, whose path ends in the same way.
    AnthropicOnVertex(),  # Before Gemini, which serves all the other vertex/ models.
    GeminiContent(),
    GeminiEmbeddings(),
    BedrockConverse(),
    BedrockEmbeddings(),  # Before InvokeModel, which has the same path.
    BedrockInvoke(),
]


def find_wire_format(method: str, path: str) -> WireFormat | None:
    """Return the format that a request's path belongs to. Only its body can confirm that it is a model call."""
    if method != "POST":
        return None
    path = path.rstrip("/")
    for wire in WIRE_FORMATS:
        if wire.matches_path(path):
            return wire
    return None
