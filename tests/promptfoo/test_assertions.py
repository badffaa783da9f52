"""What the differential test cannot show: refusals, staleness, and replays from the cache."""

import json

import pytest
from support.in_process import call, trials_of
from support.provider import Raw, Say

from trialkit.errors import LoadError
from trialkit.evals.loading import load_evals
from trialkit.promptfoo.assertions.check import CannotCheck
from trialkit.promptfoo.assertions.json_text import find_json_objects


def write_config(folder, assertion, provider="echo"):
    file = folder / "promptfooconfig.yaml"
    file.write_text(f"prompts: [hello]\nproviders: [{provider}]\ntests:\n  - assert:\n      - {assertion}\n")
    return file


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ("{type: moderation}", 'the assertion type "moderation" is not supported'),
        ("{type: not-contain, value: a}", 'Did you mean "contains"'),
        ("{type: similar, value: a, treshold: 1}", 'Did you mean "threshold"'),
        ("{type: is-json, schema: {type: object}}", 'Put it under "value"'),
        ("{type: llm-rubric, value: a, provider: {embedding: 'openai:embedding:a'}}", 'needs an entry "text"'),
        ("{value: a}", 'needs a "type"'),
        ("{type: not-contains}", 'needs a "value"'),
        ("{type: not-equals}", 'needs a "value"'),
        ("{type: contains, value: [a]}", "must be text"),
        ("{type: contains-all, value: []}", "is empty"),
        ("{type: contains-all, value: ' , '}", "is empty"),
        ("{type: contains-any, value: '\"a\" b'}", "a quoted item"),
        ("{type: contains, value: 'file://absent.txt'}", "absent.txt"),
        ("{type: latency}", 'needs a "threshold"'),
        ("{type: cost, threshold: cheap}", "must be a number"),
        ("{type: llm-rubric}", "needs a rubric"),
        ("{type: not-regex, value: '(?i)a'}", "not a valid regular expression in JavaScript"),
        ("{type: is-json, value: {require: [a]}}", 'Did you mean "required"'),
        ("{type: is-json, value: {items: {format: phone}}}", '"phone" is not supported'),
        ("{type: assert-set, assert: []}", "needs a list of assertions"),
        ("{type: python, value: 'file://absent.py'}", "absent.py does not exist"),
        ("{type: javascript, value: '\"{{ _conversation[0].output }}\"'}", "a model's output as code"),
    ],
)
def test_a_bad_assertion_is_refused_with_its_line(tmp_path, assertion, message):
    with pytest.raises(LoadError) as refusal:
        load_evals(write_config(tmp_path, assertion))
    assert "promptfooconfig.yaml:5: " in str(refusal.value)
    assert message in str(refusal.value)


def test_javascript_without_node_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert load_evals(write_config(tmp_path, "{type: regex, value: a, transform: output.text}"))
    with pytest.raises(LoadError, match=r"promptfooconfig.yaml:5: .*Install Node"):
        load_evals(write_config(tmp_path, "{type: javascript, value: 'true'}"))


def test_a_search_of_endless_broken_json_gives_up():
    with pytest.raises(CannotCheck):
        find_json_objects("{[" * 100_000)


def test_rescoring_notices_an_edited_script(project):
    write_config(project.root, "{type: python, value: 'file://check.py'}")
    project.write("check.py", "def get_assert(output, context): return True")
    call(project, "run", "promptfooconfig.yaml")
    project.write("check.py", "def get_assert(output, context): return output == 'bye'")
    call(project, "rescore", code=1)
    assert [trial["status"] for trial in trials_of(project)] == ["failed"]


@pytest.mark.parametrize("assertion", ["{type: latency, threshold: 150}", "{type: cost, threshold: 0.000001}"])
def test_a_replay_is_as_slow_and_as_dear_as_the_call(project, provider, assertion):
    provider.answer = lambda seen: Say("hi", delay=0.2)
    write_config(project.root, assertion, "'openai:gpt-4o-mini'")
    for _ in range(2):
        call(project, "run", "promptfooconfig.yaml", "--cache", "use", code=1)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("assertion", ["{type: not-cost, threshold: 1}", "{type: cost, threshold: 1, weight: 0}"])
def test_an_unknown_cost_gives_no_verdict(project, provider, assertion):
    write_config(project.root, assertion, "'openai:chat:unpriced'")
    call(project, "run", "promptfooconfig.yaml", code=3)
    assert "the cost is not known" in json.dumps(trials_of(project))


@pytest.mark.parametrize("reply", ["", '{"pass": "perhaps"}', '{"pass": tr', "[true]"])
def test_an_unreadable_judge_gives_no_verdict_under_not(project, provider, reply):
    provider.answer = lambda seen: reply
    write_config(project.root, "{type: not-llm-rubric, value: Is rude}")
    call(project, "run", "promptfooconfig.yaml", code=3)


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ({"type": "contains-any", "value": ["{{blank}}", "absent"]}, "is empty in this test"),
        ({"type": "contains-all", "value": ["{{blank}}"]}, "is empty in this test"),
        ({"type": "contains-all", "value": ["pass", "{{misspelt}}"]}, "is empty in this test"),
        ({"type": "is-json", "value": "{{blank}}"}, "is empty in this test"),
        ({"type": "llm-rubric", "value": "{{blank}}", "provider": "echo"}, "is empty in this test"),
        ({"type": "python", "value": "import not_installed\nreturn True", "weight": 0}, "not_installed"),
    ],
)
def test_an_assertion_that_checked_nothing_gives_no_verdict(configs, assertion, message):
    test = {"vars": {"prompt": '{"pass": true}', "blank": ""}, "assert": [assertion]}
    assert message in json.dumps(configs.answer({"tests": [test]}, code=3))


@pytest.mark.parametrize(("word", "code"), [("hello", 0), ("goodbye", 1)])
def test_an_optional_item_leaves_the_others_to_decide(configs, word, code):
    items = ["{{word}}", "{{blank}}", "{% if absent %}{{absent}}{% endif %}"]
    test = {
        "vars": {"prompt": "hello", "word": word, "blank": ""},
        "assert": [{"type": "contains-all", "value": items}],
    }
    configs.answer({"tests": [test]}, code=code)


def reply_with(provider, body):
    provider.answer = lambda seen: Raw(json.dumps(body).encode())


def chat_reply(**message):
    choice = {"message": {"role": "assistant", "content": None} | message, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}


@pytest.mark.parametrize(("options", "code"), [("", 1), (", transform: output.length", 0)])
def test_a_refusal_that_the_api_reports_counts_until_the_output_is_transformed(project, provider, options, code):
    reply_with(provider, chat_reply(refusal="No."))
    write_config(project.root, f"{{type: not-is-refusal{options}}}", "'openai:gpt-4o-mini'")
    call(project, "run", "promptfooconfig.yaml", code=code)


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [("find", '{"city": "Oslo"}', 0), ("find", "{}", 1), ("find", "{", 1), ("other", '{"city": "Oslo"}', 1)],
)
def test_a_tool_call_must_fit_a_tool_of_the_provider(project, provider, name, arguments, code):
    tool_call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    reply_with(provider, chat_reply(tool_calls=[tool_call]))
    tool = {"type": "function", "function": {"name": "find", "parameters": {"type": "object", "required": ["city"]}}}
    model = {"id": "openai:gpt-4o-mini", "config": {"tools": [tool]}}
    write_config(project.root, "{type: is-valid-openai-tools-call}", json.dumps(model))
    call(project, "run", "promptfooconfig.yaml", code=code)


@pytest.mark.parametrize(("arguments", "code"), [("{}", 0), ('{"city": "Oslo"}', 1)])
def test_a_function_without_parameters_takes_no_arguments(project, provider, arguments, code):
    reply_with(provider, chat_reply(function_call={"name": "find", "arguments": arguments}))
    model = {"id": "openai:gpt-4o-mini", "config": {"functions": [{"name": "find"}]}}
    write_config(project.root, "{type: is-valid-openai-function-call}", json.dumps(model))
    call(project, "run", "promptfooconfig.yaml", code=code)


@pytest.mark.parametrize("passes", [True, False])
def test_the_default_judge_from_anthropic_gives_its_verdict_through_a_tool(project, provider, passes):
    block = {"type": "tool_use", "id": "1", "name": "grade_output", "input": {"pass": passes, "score": 1}}
    reply_with(provider, {"content": [block], "usage": {"input_tokens": 1, "output_tokens": 1}})
    file = write_config(project.root, "{type: llm-rubric, value: Is polite}")
    file.write_text(file.read_text() + "env: {OPENAI_API_KEY: '', ANTHROPIC_API_KEY: dummy-anthropic}")
    call(project, "run", "promptfooconfig.yaml", code=0 if passes else 1)
    assert provider.requests[0].body["tool_choice"] == {"type": "tool", "name": "grade_output"}


@pytest.mark.parametrize(
    ("kind", "reply"), [("factuality", "I lack (a) the question"), ("model-graded-closedqa", "SORRY")]
)
def test_a_stray_letter_is_not_a_verdict(project, provider, kind, reply):
    provider.answer = lambda seen: reply
    write_config(project.root, f"{{type: {kind}, value: Paris}}")
    call(project, "run", "promptfooconfig.yaml", code=3)
