"""Reads a rendered prompt as chat messages, and tools in OpenAI's form."""

import re
from pathlib import Path
from typing import Any

from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.yaml_text import parse_document
from trialkit.promptfoo.js_values import parse_json
from trialkit.values.json_data import Json

_LOOKS_LIKE_JSON = re.compile(r'\{.*\}|\[\s*(["{\[0-9-]|true|false|null).*\]', re.DOTALL)


def parse_messages(prompt: str) -> Any:
    """Return the messages of a prompt that is JSON or YAML. Any other prompt is one message from the user."""
    text = prompt.strip()
    try:
        if text.startswith("- role:"):
            return parse_document(prompt, Path("prompt.yaml")).data
        if _LOOKS_LIKE_JSON.fullmatch(text):
            return parse_json(prompt)
    except (DocumentError, ValueError) as error:
        advice = "If a variable broke it, write {{ NAME | dump }} with no quotes around it"
        raise ValueError(f"the prompt looks like a list of messages, and cannot be read: {error}. {advice}") from None
    return [{"role": "user", "content": prompt}]


def find_function(tool: Any) -> Json | None:
    """Return the function of a tool, or of a `tool_choice`, if it is in OpenAI's form."""
    if isinstance(tool, dict) and tool.get("type") == "function" and isinstance(tool.get("function"), dict):
        return dict(tool["function"])
    return None


def parse_arguments(tool_call: Json) -> Any:
    arguments = tool_call["function"].get("arguments") or {}
    return parse_json(arguments) if isinstance(arguments, str) else arguments
