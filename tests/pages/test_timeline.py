"""What a timeline folds, and how it reads the messages of other tracers."""

import pytest

from trialkit.pages.chat_folding import Fold
from trialkit.pages.long_text import fold_text, has_traceback
from trialkit.pages.timeline import build_timeline
from trialkit.records.spans import ModelCallInfo, Span, ToolCall
from trialkit.records.usage import Cost, Usage


def say(*lines):
    return [dict(zip(("role", "content"), line.split(": "), strict=True)) for line in lines]


def drawn(*calls):
    """Return each call's prompt, with a fold as the list of the texts that it stands for."""
    spans = [
        Span(n, "m", "model", input=prompt, output=reply, call=ModelCallInfo("m"))
        for n, (prompt, reply) in enumerate(calls)
    ]
    texts, prompts = {}, []
    for row in build_timeline(spans, None).rows:
        new = [item for item in row.chat.prompt + row.chat.reply if not isinstance(item, Fold)]
        texts |= {item.number: item.message.text for item in new}
        prompts.append(
            [
                [texts[n] for n in item.numbers] if isinstance(item, Fold) else item.message.text
                for item in row.chat.prompt
            ]
        )
    return prompts


def test_a_message_that_is_said_again_is_not_folded():
    assert drawn((say("user: yes"), "Sure?"), (say("user: yes", "assistant: Sure?", "user: yes"), "Done"))[1] == [
        ["yes", "Sure?"],
        "yes",
    ]


def test_a_changed_or_trimmed_history_shows_what_changed():
    first = say("system: one", "user: a", "assistant: b", "user: c")
    second = say("system: two", "user: c", "assistant: d", "user: e")
    assert drawn((first, "d"), (second, "f"))[1] == ["two", ["c", "d"], "e"]


def test_agents_that_take_turns_are_each_folded_against_their_own_last_call():
    planner, coder = say("system: plan", "user: a"), say("system: code", "user: b")
    again = planner + say("assistant: x", "user: c")
    assert drawn((planner, "x"), (coder, "y"), (again, "z"))[1:] == [["code", "b"], [["plan", "a", "x"], "c"]]


@pytest.mark.parametrize(
    "output",
    [
        [{"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "find", "arguments": {"q": 1}}]}],
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "find", "input": {"q": 1}}]},
        {
            "choices": [
                {
                    "message": {
                        "role": "assistant",
                        "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": '{"q": 1}'}}],
                    }
                }
            ]
        },
    ],
)
def test_a_reply_of_only_tool_calls_is_read_in_any_format(output):
    (row,) = build_timeline([Span(1, "m", "model", output=output, call=ModelCallInfo("m"))], None).rows
    assert [item.message.tool_calls for item in row.chat.reply] == [(ToolCall("find", {"q": 1}, "1"),)]


def test_what_is_not_a_chat_is_kept_as_it_is():
    data = [{"role": "user", "content": "a"}, {"type": "reasoning"}]
    (row,) = build_timeline([Span(1, "m", "model", input=data, output={"role": "admin"})], None).rows
    assert (row.chat.other_input, row.chat.other_output) == (data, {"role": "admin"})


def test_a_parent_adds_up_calls_that_are_not_shown_and_an_unknown_cost_stays_unknown():
    usage = Usage(calls=1, input_tokens=5)
    costs = [Cost(0.5, "reported"), Cost()]
    calls = [
        Span(2 + n, "m", "model", parent=1, call=ModelCallInfo("m", "", usage, cost)) for n, cost in enumerate(costs)
    ]
    parent, first = build_timeline([Span(1, "agent"), *calls], limit=2).rows
    assert (parent.spend.usage.input_tokens, parent.spend.first_cost.usd, first.spend.first_cost.usd) == (10, None, 0.5)


def test_folding_a_text_loses_nothing():
    for length in (0, 100, 125, 126, 5000):
        text = "".join(chr(97 + n % 26) for n in range(length))
        assert "".join(fold_text(text, 100)) == text


def test_tracebacks_are_told_from_prose():
    assert has_traceback('a.py does not import:\n  File "a.py", line 2\n    x y\n      ^')
    assert has_traceback("TypeError: no\n    at run (/app/a.js:3:9)")
    assert not has_traceback("The file is at home.\n  at noon")
