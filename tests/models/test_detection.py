import json

import pytest

from trialkit.models.detection import detect_model_call

CHAT = [{"role": "user", "content": "hello"}]


@pytest.mark.parametrize(
    ("url", "body", "model"),
    [
        ("http://host/v1/completions", {"model": "m", "prompt": "hello"}, "m"),
        ("http://host/completion", {"prompt": "hello"}, ""),
        ("http://host/v1/messages", {"model": "m", "messages": CHAT}, "m"),
        ("http://host/v1/responses", {"model": "m", "input": "hello"}, "m"),
        ("http://host/v1/chat/completions", None, ""),
        ("http://host/v1/audio/transcriptions", None, ""),
        ("http://host/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse", {}, "gemini-2.5-pro"),
        ("http://host/v1beta/models/gemini-2.5-pro%3AgenerateContent", {}, "gemini-2.5-pro"),
        ("http://host/v1/projects/p/locations/l/publishers/anthropic/models/claude:rawPredict", {}, "claude"),
        ("http://host/model/amazon.nova-pro-v1%3A0/converse-stream", {}, "amazon.nova-pro-v1:0"),
        ("http://host/openai/deployments/mine/completions?api-version=1", {}, "mine"),
        ("http://host/api/chat", {"model": "llama3", "messages": CHAT}, "llama3"),
        ("http://host/api/generate", {"model": "llama3", "prompt": "hello"}, "llama3"),
        ("http://host/v2/chat", {"model": "command-a", "messages": CHAT}, "command-a"),
        ("http://host/v1/chat", {"model": "command-r", "message": "hello"}, "command-r"),
        ("http://host/v2/rerank", {"model": "rerank", "query": "a", "documents": ["b"]}, "rerank"),
        ("http://host/generate", {"inputs": "hello", "parameters": {"max_new_tokens": 5}}, ""),
        ("https://api.openai.com/v1/batches", {"input_file_id": "f"}, ""),
    ],
)
def test_model_calls_are_detected(url, body, model):
    assert detect_model_call("POST", url, json.dumps(body).encode()).model == model
    assert detect_model_call("GET", url, None) is None


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("http://host/v1/completions", {"user": 7, "course": "python"}),
        ("http://host/channels/1/messages", {"content": "hello"}),
        ("http://host/v3/mail/messages", b"to=a&text=b"),
        ("http://host/api/chat", {"message": "hello", "model": "Corolla"}),
        ("http://host/surveys/1/responses", {"input": "yes"}),
        ("http://host/invoices/generate", {"model": "monthly"}),
        ("http://host/cars", {"model": "Corolla", "input": "petrol"}),
        ("http://host/logs", {"model": "m", "messages": CHAT}),
        ("http://host/v1/messages/count_tokens", {"model": "m", "messages": CHAT}),
        ("http://host/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", {}),
        ("http://host/2015-03-31/functions/f/invocations", {"input": 1}),
        ("http://host/chat", b"\xff" + b"[" * 100_000),
        ("http://[broken/chat", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ordinary_requests_are_not(url, body):
    assert detect_model_call("POST", url, body) is None
