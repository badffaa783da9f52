import pytest

from trialkit.records.span_transcripts import build_transcript
from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.transcripts import Message, Transcript


def model(id, *calls, sent=(), said="", **fields):
    messages = [{"role": role, "content": text, "tool_call_id": "c"} for role, text in sent]
    asked = tuple(ToolCall(name, arguments, "c") for name, arguments in calls)
    return Span(id, "m", "model", input=messages, output=said, call=ModelCallInfo("m", tool_calls=asked), **fields)


def tool(id, name, arguments, result=None, **fields):
    return Span(id, name, "tool", input=arguments, output=result, **fields)


def calls(*spans):
    return [(call.name, call.arguments, call.result) for call in build_transcript(spans).tool_calls]


@pytest.mark.parametrize("ran", [{"n": 1}, {"n": "1"}, {"n": 1, "db": "main"}, {}, None])
def test_a_request_and_its_span_are_one_call(ran):
    assert calls(model(1, ("get", {"n": 1})), tool(2, "get", ran, "one")) == [("get", {"n": 1}, "one")]


def test_calls_listed_in_an_unknown_form_are_hidden_rather_than_absent():
    turn = Span(1, "assistant", "message", output="hi", attributes={"tool_calls": [{"function": {"name": "rm"}}]})
    assert build_transcript([turn]) == Transcript((Message("assistant", "hi"),), tools_hidden=True)


def test_calls_that_differ_or_repeat_are_each_counted():
    assert len(calls(model(1, ("get", {"n": 1})), tool(2, "get", {"n": 2}))) == 2
    assert len(calls(model(1, ("get", {})), tool(2, "get", {}), tool(3, "get", {}))) == 2
    assert len(calls(tool(1, "get", {}), model(2, ("get", {})))) == 2
    refused = model(2, sent=[("assistant", ""), ("tool", "refused")])
    assert calls(model(1, ("get", {})), refused, tool(3, "get", {}, 1)) == [("get", {}, "refused"), ("get", {}, 1)]


def test_parallel_calls_get_their_own_results():
    asked = model(1, ("get", {"n": 1}), ("get", {"n": 2}))
    got = calls(asked, tool(2, "get", {"n": 2}, "two"), tool(3, "get", {"n": 1}, "one"))
    assert got == [("get", {"n": 1}, "one"), ("get", {"n": 2}, "two")]


def test_two_tracers_of_one_call_count_once_and_recursion_twice():
    assert len(calls(tool(1, "get", {"n": 1}), tool(2, "get", {"n": 1}, parent=1))) == 1
    assert len(calls(tool(1, "get", {"n": 1}), tool(2, "get", {"n": 0}, parent=1))) == 2


def test_calls_that_a_reply_lists_join_the_traced_ones_in_order():
    listed = [{"name": name, "arguments": {}} for name in "abc"]
    turn = Span(1, "assistant", "message", output="done", attributes={"tool_calls": listed})
    got = calls(turn, tool(2, "b", {}, parent=1), tool(3, "d", {}, parent=1))
    assert [name for name, *_ in got] == ["a", "b", "c", "d"]


def test_model_calls_are_the_conversation_with_nothing_twice():
    opening = [("system", "Be brief"), ("user", "Tea?")]
    transcript = build_transcript(
        [
            model(1, sent=[("user", "tea")], attributes={"url": "http://127.0.0.1/v1/embeddings"}),
            model(2, sent=opening, said=None, error="429"),
            model(3, ("get", {}), sent=opening),
            tool(4, "get", {}, "sold out"),
            model(5, sent=[("user", "Summarise")], said="inner", parent=4),
            model(6, sent=[*opening, ("assistant", ""), ("tool", "sold out")], said="No"),
            model(7, sent=[opening[0], ("assistant", "No"), ("user", "Coffee?")], said="Yes"),
        ]
    )
    told = "system: Be brief|user: Tea?|tool: get({}) -> sold out|assistant: No|user: Coffee?|assistant: Yes"
    assert str(transcript).split("\n") == told.split("|")
    assert [turn.reply for turn in transcript.turns] == ["No", "Yes"]


def test_a_silent_turn_does_not_borrow_the_last_reply():
    messages = Message("user", "a"), Message("assistant", "b\nuser: c"), Message("user", "d"), Message("assistant")
    assert Transcript(messages).reply == ""
    assert "\nuser: c" not in str(Transcript(messages))
