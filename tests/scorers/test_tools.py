import json

import pytest
from anthropic.types import Message as AnthropicMessage
from openai.types.chat import ChatCompletion

from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.transcripts import Message, ToolUse, Transcript
from trialkit.scorers import tool_called, tool_not_called, tool_order
from trialkit.scorers.messages import read_transcript
from trialkit.values.jsonable import to_jsonable

CALLS = [("find", {"q": "tea", "page": {"size": 5, "n": 1}}), ("find", {"q": "cup"}), ("buy", {"item": 7})]
ASK = {"role": "user", "content": "Buy tea"}


def chat(calls):
    each = [{"id": "c", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for n, a in calls]
    return {"role": "assistant", "content": None, "tool_calls": each}


def blocks(calls):
    return [{"type": "tool_use", "id": f"t{i}", "name": n, "input": a} for i, (n, a) in enumerate(calls)]


TRANSCRIPT = Transcript((Message("user", "Buy tea"), Message("assistant", "", tuple(ToolUse(*c) for c in CALLS))))
REQUEST = Span(1, "m", "model", input=[ASK], call=ModelCallInfo("m", tool_calls=tuple(ToolCall(*c) for c in CALLS)))
RUNS = [Span(i, name, "tool", input=arguments) for i, (name, arguments) in enumerate(CALLS, 2)]
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t0", "content": "ok"}]}
SOURCES = {
    "transcript": TRANSCRIPT,
    "stored transcript": to_jsonable(TRANSCRIPT),
    "chat": [ASK, chat(CALLS), {"role": "tool", "tool_call_id": "c", "content": "ok"}],
    "older chat": [{"role": "assistant", "function_call": c["function"]} for c in chat(CALLS)["tool_calls"]],
    "chat response": ChatCompletion.construct(choices=[{"message": chat(CALLS)}]),
    "responses": [ASK, *({"type": "function_call", "name": n, "arguments": json.dumps(a)} for n, a in CALLS)],
    "anthropic": [ASK, {"role": "assistant", "content": [{"type": "thinking"}, *blocks(CALLS)]}, RESULT],
    "anthropic response": AnthropicMessage.construct(role="assistant", content=blocks(CALLS)),
    "requests": [REQUEST],
    "tool spans": RUNS,
    "both": [REQUEST, *RUNS],
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_source_reads_alike(source):
    assert tool_order(source, CALLS, exact=True)
    assert tool_called(source, "find", times=2) and tool_called(source, "find", {"page": {"n": 1}}, times=1)
    assert tool_not_called(source, ["refund", "delete"]) and tool_not_called(source, "buy", {"item": 8})
    assert not tool_not_called(source, ["refund", "buy"]) and not tool_called(source, "refund")


@pytest.mark.parametrize(
    ("scorer", "arguments", "options", "passes", "reason"),
    [
        (tool_called, ["buy", {"item": "7"}], {}, False, '$.item: expected "7", got 7'),
        (tool_called, ["buy", '{"item": 7}'], {}, True, "1 call"),
        (tool_called, ["buy", {}], {}, False, "expected {}"),
        (tool_called, ["sell"], {}, False, 'it called "find", "find" and "buy"'),
        (tool_called, ["find"], {"times": 1}, False, "expected 1"),
        (tool_called, ["find"], {"times": 0}, False, "expected 0"),
        (tool_called, ["find"], {"times": (3, None)}, False, "at least 3"),
        (tool_called, ["find"], {"times": (0, 1)}, False, "at most 1"),
        (tool_called, ["sell"], {"times": (0, 1)}, True, "0 calls"),
        (tool_not_called, ['["sell", "buy"]'], {}, False, 'call 3 is of "buy"'),
        (tool_order, [["find", "buy"]], {}, True, ""),
        (tool_order, [["buy", "find"]], {}, False, '"find" after call 3'),
        (tool_order, [["buy", "buy"]], {}, False, "after call 3"),
        (tool_order, [[("find", {"q": "cup"}), {"name": "find", "arguments": {"q": "tea"}}]], {}, False, "tea"),
        (tool_order, [["find", "buy"]], {"exact": True}, False, '"buy" as call 2'),
        (tool_order, [["find", "find"]], {"exact": True}, False, "expected 2 calls"),
        (tool_order, [[]], {"exact": True}, False, "expected 0 calls"),
    ],
)
def test_verdicts_and_reasons(scorer, arguments, options, passes, reason):
    score = scorer(TRANSCRIPT, *arguments, **options)
    assert score.value is passes and reason in score.reason


@pytest.mark.parametrize(
    "source",
    [
        None,
        "I did not call it",
        [],
        {},
        [ASK],
        ["delete"],
        {"answer": 1},
        [ToolCall("delete")],
        [Span(1, "work")],
        Transcript(()),
        Transcript((Message("assistant", "done"),), tools_hidden=True),
        to_jsonable(Transcript((Message("assistant", "done"),), tools_hidden=True)),
        [{"role": "model", "parts": [{"functionCall": {"name": "delete"}}]}],
        [{"role": "assistant", "parts": [{"type": "tool_call", "name": "delete"}]}],
        [{"role": "assistant", "content": "ok", "toolCalls": [{"name": "delete"}]}],
        [{"role": "assistant", "content": [{"toolUse": {"name": "delete"}}]}],
        [{"role": "assistant", "content": [{"type": "tool-call", "toolName": "delete"}]}],
        [{"role": "assistant", "content": "ok", "tool_calls": ["delete"]}],
        [{"role": "assistant", "content": "ok", "tool_calls": [{"tool": "delete"}]}],
        [{"role": "tool", "name": "delete", "content": "gone"}, {"role": "assistant", "content": "ok"}],
        [{"type": "ai", "content": "", "tool_calls": [{"name": "delete", "args": {}}]}],
    ],
    ids=str,
)
def test_what_cannot_be_read_never_passes(source):
    with pytest.raises(ValueError, match="tool calls cannot be read"):
        tool_not_called(source, "delete")


def test_arguments_that_are_unknown_rule_nothing_out():
    spans = [Span(1, "delete", "tool")]
    assert not tool_called(spans, "delete", {"id": 1})
    with pytest.raises(ValueError, match="cannot be ruled out"):
        tool_not_called(spans, "delete", {"id": 1})
    with pytest.raises(ValueError, match="cannot be ruled out"):
        tool_called(spans, "delete", {"id": 1}, times=0)


@pytest.mark.parametrize(
    "score",
    [
        lambda: tool_not_called(TRANSCRIPT, []),
        lambda: tool_not_called(TRANSCRIPT, ""),
        lambda: tool_not_called(TRANSCRIPT, None),
        lambda: tool_not_called(TRANSCRIPT, "buy, sell"),
        lambda: tool_not_called(TRANSCRIPT, "bu*"),
        lambda: tool_not_called(TRANSCRIPT, "buy", "item=7"),
        lambda: tool_order(TRANSCRIPT, []),
        lambda: tool_order(TRANSCRIPT, [{"name": "buy", "kwargs": {"item": 8}}]),
        lambda: tool_called(TRANSCRIPT, "buy", times=(0, None)),
        lambda: tool_called(TRANSCRIPT, "buy", times=(2, 1)),
    ],
)
def test_an_expectation_that_would_check_nothing_is_an_error(score):
    with pytest.raises(ValueError):
        score()


def test_tau_bench_trajectories_have_the_calls_that_their_source_lists(shared):
    folder = shared / "data/tau-bench"
    table = (folder / "SOURCE.md").read_text().partition("| task_id |")[2].splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table if line]
    listed = {(int(row[0]), int(row[1])): (int(row[4]), row[5].replace(",", "").split()) for row in rows}
    records = json.loads((folder / "trajectories.json").read_text())
    assert len(records) == len(listed) == 5
    every = {name for _, names in listed.values() for name in names}
    for record in records:
        messages, (errors, names) = record["traj"], listed[record["task_id"], record["trial"]]
        assert tool_order(messages, names, exact=True)
        for name in every:
            assert tool_called(messages, name, times=names.count(name))
            assert bool(tool_not_called(messages, name)) is (name not in names)
        results = [call.result for call in read_transcript(messages).tool_calls]
        assert results == [message["content"] for message in messages if message["role"] == "tool"]
        assert sum(result.startswith("Error") for result in results) == errors
        actions = record["info"]["task"]["actions"]
        assert all(tool_called(messages, each["name"], each["kwargs"]) for each in actions) is bool(record["reward"])
