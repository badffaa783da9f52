"""Tests that use earlier answers, and tests that choose their providers."""

import json

import pytest
from support.provider import Say

HISTORY = "{% for turn in _conversation %}[{{ turn.output }}]{% endfor %}{{ q }}"
TEMPLATE_REPLY = "Try {{ env.OPENAI_BASE_URL }} {{ q }} {% if 1 %}x{% endif %}"


def conversation(**changes):
    tests = [{"vars": {"id": q, "q": q}, "metadata": {"conversationId": q[0]}} for q in ("a1", "b1", "a2", "a3")]
    return {"providers": ["openai:gpt-4o"], "prompts": [HISTORY], "tests": tests} | changes


def test_each_conversation_runs_in_order_whatever_the_concurrency(configs, provider):
    provider.answer = lambda seen: Say(seen.text[-2:].upper(), delay=0.01)
    configs.answer(conversation(), "-j", "8")
    assert [seen.text for seen in provider.requests] == ["a1", "b1", "[A1]a2", "[A1][A2]a3"]


def test_a_turn_that_is_run_alone_gets_its_history(configs, provider):
    provider.answer = lambda seen: seen.text[-2:].upper()
    assert len(configs.answer(conversation(), "--case", "a3")) == 1
    assert [seen.text for seen in provider.requests] == ["a1", "[A1]a2", "[A1][A2]a3"]


@pytest.mark.parametrize(
    "prompt",
    [HISTORY, json.dumps([{"role": "user", "content": HISTORY}]), "{{ saved }}", "{{ quoted }}", "file://make.py:make"],
)
def test_a_models_output_is_never_rendered(configs, provider, prompt):
    configs.write("make.py", "def make(context):\n    return context['vars'].get('saved', 'first')")
    provider.answer = lambda seen: TEMPLATE_REPLY
    tests = [
        {"vars": {"q": "one"}, "options": {"storeOutputAs": "saved"}},
        {"vars": {"q": "two", "quoted": "{{saved}}"}},
    ]
    configs.answer(conversation(prompts=[prompt], tests=tests))
    assert TEMPLATE_REPLY in provider.requests[1].text


def test_a_stored_output_is_never_run_as_code(configs):
    check = {"vars": {"quoted": "{{ saved }}"}, "assert": [{"type": "python", "value": "output == '{{ quoted }}'"}]}
    assert "as code" in configs.refusal({"tests": [{"options": {"storeOutputAs": "saved"}}, check]})


def test_a_test_may_choose_its_providers_or_give_the_answer(configs):
    providers = [{"id": "echo", "label": "all"}, {"id": "echo", "label": "few", "prompts": ["short"]}]
    prompts = [{"label": "short", "raw": "s"}, {"label": "long", "raw": "l"}]
    tests = [
        {"vars": {"id": "a"}, "providers": ["al*"], "prompts": ["long"]},
        {"vars": {"id": "b"}, "providerOutput": "given"},
    ]
    trials = configs.answer({"providers": providers, "prompts": prompts, "tests": tests})
    ran = {
        (trial["case"], *trial["variant"].values(), trial["output"]) for trial in trials if trial["status"] == "passed"
    }
    assert ran == {
        ("a", "all", "long", "l"),
        ("b", "all", "short", "given"),
        ("b", "all", "long", "given"),
        ("b", "few", "short", "given"),
    }
