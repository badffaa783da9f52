"""Earlier names of the wire formats' shared parts."""

from trialkit.models.wires.wire_format import ParsedReply
from trialkit.records.chat_messages import content_text, parse_tool_call, span_message
from trialkit.values.json_data import Json as Json
from trialkit.values.json_data import read_count, try_parse_json

Answer = ParsedReply
loads = try_parse_json
count = read_count
text_in = content_text
tool_call = parse_tool_call
shown = span_message
