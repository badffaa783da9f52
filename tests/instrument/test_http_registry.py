"""An HTTP library is added with one file, `support/toy_http.py`, and one registration."""

import json

import pytest
from support import toy_http
from support.calls import calls

from trialkit.instrument.http.capture import capture_http
from trialkit.instrument.http.registry import HOOKS, Hook

BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hello"}]}).encode()


@pytest.fixture
def client():
    hook = Hook("support.toy_http", "Client", "post", "support.toy_http:handle_post")
    HOOKS.append(hook)
    try:
        with capture_http():
            yield toy_http.Client()
    finally:
        HOOKS.remove(hook)


def test_a_registered_library_is_traced_and_cached(provider, new_run, client):
    for cached in (False, True):
        with new_run(cache="use").trial() as step:
            status, body = client.post(f"{provider.url}/v1/chat/completions", BODY)
        assert (status, json.loads(body)["choices"][0]["message"]["content"]) == (200, "ok")
        assert [(call.usage.input_tokens, call.cached) for call in calls(step)] == [(10, cached)]
    assert len(provider.requests) == 1


def test_a_registered_library_gets_refusals_as_responses(provider, new_run, client):
    with new_run(cache="only").trial():
        status, body = client.post(f"{provider.url}/v1/chat/completions", BODY)
    assert (status, provider.requests) == (424, [])
    assert b"--cache only has no recording" in body
