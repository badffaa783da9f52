"""The requests that are sent to models. The differential test compares more of them with promptfoo's."""

import json

import pytest
from support.provider import Fail, Raw, Say

USER = [{"role": "user", "content": "hi"}]
TOOL = {"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}
GEMINI_REPLY = {"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}]}
OLLAMA_LINES = b'{"message": {"content": "o"}, "done": false}\n{"message": {"content": "k"}, "done": true}\n'


def ask(configs, provider, id, options=None, *flags, code=0):
    base_url = provider.url + ("/v1" if id.startswith(("openai", "groq", "mistral")) else "")
    written = {"id": id, "config": {"apiBaseUrl": base_url, "apiKey": "test"} | (options or {})}
    return configs.answer({"prompts": ["hi"], "providers": [written]}, *flags, code=code)[0]


@pytest.mark.parametrize(
    ("id", "reply", "path", "body"),
    [
        ("openai:gpt-4o", "ok", "/v1/chat/completions", {"messages": USER, "max_tokens": 1024, "temperature": 0}),
        ("openai:chat:gpt-5-mini", "ok", "/v1/chat/completions", {"messages": USER}),
        ("openai:gpt-6-sol", "ok", "/v1/responses", {"input": "hi", "text": {"format": {"type": "text"}}}),
        ("groq:qwen:32b", "ok", "/v1/chat/completions", {"messages": USER, "temperature": 0}),
        (
            "mistral:small",
            "ok",
            "/v1/chat/completions",
            {"messages": USER, "max_tokens": 1024, "top_p": 1, "random_seed": None},
        ),
        (
            "azure:chat:o3",
            "ok",
            "/openai/deployments/o3/chat/completions?api-version=2024-12-01-preview",
            {"messages": USER, "max_completion_tokens": 1024, "reasoning_effort": "medium"}
            | {"top_p": 1, "presence_penalty": 0, "frequency_penalty": 0},
        ),
        (
            "anthropic:claude-sonnet-4-6",
            "ok",
            "/v1/messages",
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]}
            | {"max_tokens": 1024, "temperature": 0, "stream": False},
        ),
        (
            "google:gemini-2.0-flash",
            Raw(json.dumps(GEMINI_REPLY).encode()),
            "/v1beta/models/gemini-2.0-flash:generateContent",
            {"contents": [{"role": "user", "parts": [{"text": "hi"}]}], "generationConfig": {}},
        ),
        ("ollama:chat:llama3:8b", Raw(OLLAMA_LINES), "/api/chat", {"messages": USER, "options": {}}),
    ],
    ids=lambda value: value if isinstance(value, str) and ":" in value else "",
)
def test_a_request_has_promptfoos_defaults(configs, provider, id, reply, path, body):
    provider.script(reply)
    assert ask(configs, provider, id)["output"] == "ok"
    (seen,) = provider.requests
    seen.body.pop("model", None)
    assert (seen.path, seen.body) == (path, body)


def test_tools_and_schemas_come_from_files_and_give_data(configs, provider):
    configs.write("tools.json", json.dumps([TOOL]))
    provider.script(Say(tools=[("find", {"q": 1})]), '{"a": 1}')
    assert (
        ask(configs, provider, "openai:gpt-4o", {"tools": "file://tools.json"})["output"][0]["function"]["name"]
        == "find"
    )
    assert provider.requests[0].body["tools"] == [TOOL]
    assert ask(configs, provider, "openai:gpt-4o", {"response_format": {"type": "json_schema"}})["output"] == {"a": 1}


def test_a_prompts_and_a_tests_options_override_the_providers(configs, provider):
    written = {"id": "openai:gpt-4o", "config": {"temperature": 1, "seed": 1, "top_p": 1}}
    prompt = {"label": "a", "raw": "hi", "config": {"seed": 2, "top_p": 0.2}}
    configs.answer({"providers": [written], "prompts": [prompt], "tests": [{"options": {"top_p": 0.3}}]})
    assert [provider.requests[0].body[name] for name in ("temperature", "seed", "top_p")] == [1, 2, 0.3]


def test_calls_are_retried_priced_and_cached(configs, provider):
    provider.script(Fail(429))
    first = ask(configs, provider, "openai:gpt-4o", {"inputCost": 0.01, "outputCost": 0.1}, "--cache", "use")
    assert first["outputs"]["response"]["cost"] == pytest.approx(10 * 0.01 + 5 * 0.1)
    assert ask(configs, provider, "openai:gpt-4o", {}, "--cache", "only")["output"] == "ok"
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("id", "reply"),
    [
        ("openai:gpt-4o", Fail(400)),
        ("openai:gpt-4o", Raw(b'{"choices": [{"message": {"content": null}, "finish_reason": "stop"}]}')),
        ("ollama:chat:llama3", Raw(OLLAMA_LINES.splitlines()[0])),
        ("google:gemini-2.0-flash", Raw(b'{"candidates": [{"finishReason": "SAFETY"}]}')),
    ],
)
def test_no_answer_cannot_pass_a_negated_assertion(configs, provider, id, reply):
    provider.answer = lambda seen: reply
    assert ask(configs, provider, id, code=3)["status"] == "errored"


def test_a_key_in_the_config_is_preferred_to_one_under_another_name_in_the_environment(configs, provider, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "dummy-from-the-shell")
    provider.script(Raw(b'{"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}]}'))
    written = {"id": "google:gemini-2.5-flash", "config": {"apiBaseUrl": provider.url}}
    configs.answer({"providers": [written], "prompts": ["hi"], "env": {"GEMINI_API_KEY": "dummy-from-the-config"}})
    assert provider.requests[0].headers["x-goog-api-key"] == "dummy-from-the-config"
