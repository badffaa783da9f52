"""Earlier name of `ParsedReply.other_tool_calls`."""

from trialkit.models.wires.registry import WIRE_FORMATS
from trialkit.records.spans import ToolCall
from trialkit.values.json_data import Json


def other_tool_calls(body: Json) -> tuple[ToolCall, ...]:
    for wire, field in zip(WIRE_FORMATS, ("choices", "output", "content"), strict=False):
        if field in body:
            return wire.read_reply(body).other_tool_calls
    return ()
