"""OpenAI's Responses API."""

from typing import Any

from trialkit.models.wires.openai_responses import OpenAIResponses
from trialkit.promptfoo.js_values import stringify
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.providers.chat_prompts import find_function
from trialkit.promptfoo.providers.model_provider import parse_structured_output, pick
from trialkit.promptfoo.providers.openai import ACCOUNT_OPTIONS, OpenAIProvider, is_gpt_6, is_reasoning_model
from trialkit.values.json_data import Json, try_parse_json

_SENT_AS_WRITTEN = (
    *("instructions", "max_tool_calls", "include", "previous_response_id", "truncation", "parallel_tool_calls"),
    *ACCOUNT_OPTIONS,
)


class ResponsesProvider(OpenAIProvider):
    """`POST /responses`."""

    wire = OpenAIResponses()
    own_options = {
        *_SENT_AS_WRITTEN,
        *("max_output_tokens", "temperature", "top_p", "reasoning", "reasoning_effort", "verbosity", "stream"),
        *("tools", "tool_choice", "response_format", "passthrough", "omitDefaults", "model"),
    }

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        tools = self.render_option("tools", call, config)
        body = {
            "model": self.model,
            "input": _read_input(call.prompt),
            "text": {"format": _to_text_format(self.render_option("response_format", call, config))},
            "tools": [_flatten_tool(tool) for tool in tools] if tools else None,
            "tool_choice": _flatten_tool(config.get("tool_choice")),
            "top_p": self.choose_number(config, "top_p", "OPENAI_TOP_P"),
            **pick(config, *_SENT_AS_WRITTEN),
        }
        temperature = self.choose_number(config, "temperature", "OPENAI_TEMPERATURE", 0)
        if is_reasoning_model(self.model):
            reasoning = {"effort": self.render_option("reasoning_effort", call, config)}
            reasoning = pick(reasoning, "effort") | (self.render_option("reasoning", call, config) or {})
            body["reasoning"] = reasoning or None
            body["max_output_tokens"] = self.choose_number(config, "max_output_tokens", "OPENAI_MAX_COMPLETION_TOKENS")
            body["text"] |= pick(config, "verbosity")
            if reasoning.get("effort") == "none":
                body["temperature"] = temperature if is_gpt_6(self.model) else None
            elif reasoning.get("effort") or is_gpt_6(self.model):
                body["top_p"] = None
        else:
            body["max_output_tokens"] = self.choose_number(config, "max_output_tokens", "OPENAI_MAX_TOKENS", 1024)
            body["temperature"] = temperature
        return body | (config.get("passthrough") or {})

    def is_refusal(self, reply: Json) -> bool:
        return bool(_list_refusals(reply))

    def read_output(self, reply: Json, config: Json) -> Any:
        if not reply["output"]:
            return None
        if refusals := _list_refusals(reply):
            return refusals[0]
        texts = [text for text in map(_describe_item, reply["output"]) if text]
        return parse_structured_output("\n".join(texts), config.get("response_format"))


def _list_refusals(reply: Json) -> list[str]:
    parts = [part for item in reply["output"] for part in item.get("content") or ()]
    return [part["refusal"] for part in parts if part.get("type") == "refusal"]


def _read_input(prompt: str) -> Any:
    messages = try_parse_json(prompt.encode(errors="replace"))
    if not isinstance(messages, list):
        return prompt
    for message in messages:
        if isinstance(message, dict) and isinstance(message.get("content"), list):
            message["content"] = [_convert_part(part, message.get("role")) for part in message["content"]]
    return messages


def _convert_part(part: Any, role: str | None) -> Any:
    """Turn a part of a message in the form of Chat Completions into this API's."""
    match part:
        case {"type": "text"}:
            return part | {"type": "output_text" if role == "assistant" else "input_text"}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, **pick(dict(image), "detail")}
    return part


def _to_text_format(response_format: Json | None) -> Json:
    response_format = response_format or {}
    if response_format.get("type") == "json_object":
        return {"type": "json_object"}
    if response_format.get("type") != "json_schema":
        return {"type": "text"}
    fields = response_format | response_format.get("json_schema", {})
    name = fields.get("name") or "response_schema"
    return {"type": "json_schema", "name": name, "schema": fields.get("schema"), "strict": True}


def _flatten_tool(tool: Any) -> Any:
    function = find_function(tool)
    return tool if function is None else {"type": "function", **function}


def _describe_item(item: Json) -> str:
    """Return the text that stands for one item of a reply in the output."""
    match item:
        case {"type": "message"}:
            return "".join(part["text"] for part in item["content"] if part["type"] == "output_text")
        case {"type": "function_call" | "tool_result"}:
            return stringify(item)
        case {"type": "reasoning", "summary": [_, *_]}:
            return "Reasoning: " + "\n".join(part["text"] for part in item["summary"])
        case {"type": "web_search_call", "action": {"type": "search", "query": query}}:
            return f'Web Search: "{query}"'
        case {"type": "web_search_call", "action": {"type": "open_page", "url": url}}:
            return f"Opening page: {url}"
        case {"type": "code_interpreter_call", "code": code}:
            return f"Code Interpreter: {code}"
        case {"type": "mcp_call", "name": name} if item.get("error"):
            return f"MCP Tool Error ({name}): {item['error']}"
        case {"type": "mcp_call", "name": name}:
            return f"MCP Tool Result ({name}): {item.get('output')}"
    return ""
