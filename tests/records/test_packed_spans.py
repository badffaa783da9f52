import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialkit.records.packed_spans import MissingMessage, pack_spans, unpack_spans
from trialkit.records.spans import Span
from trialkit.records.trials import Trial, pack_trial, unpack_trial

SYSTEM = {"role": "system", "content": "Be brief. " * 2000}


def message(number):
    return {"role": "user", "content": f"message {number} " * 20}


def spans_of(prompts):
    return tuple(Span(id, "m", "model", input=prompt) for id, prompt in enumerate(prompts, 1))


def through_json(trial):
    return unpack_trial(msgspec.json.decode(msgspec.json.encode(pack_trial(trial)), type=Trial))


# These are equal in Python, or differ only in the order of their keys.
LOOKALIKES = [{"a": 1}, {"a": True}, {"a": 1.0}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {}, {"a": [{"a": 1}]}]
DATA = st.recursive(
    st.none() | st.integers(0, 2) | st.lists(st.sampled_from(LOOKALIKES), max_size=8),
    lambda inner: st.dictionaries(st.sampled_from(["input", "messages", ""]), inner) | st.lists(inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(DATA, DATA, DATA), max_size=6))
@pytest.mark.slow
def test_any_trace_comes_back_byte_for_byte(values):
    spans = [Span(9, "s", input=input, output=output, attributes={"x": other}) for input, output, other in values]
    trial = Trial("id", "eval", "case", spans=(*spans_of([[SYSTEM], [SYSTEM]]), *spans))
    assert pack_trial(trial).packed_spans
    assert msgspec.json.encode(through_json(trial)) == msgspec.json.encode(trial)


HISTORIES = {
    "grows": lambda turn: [message(n) for n in range(turn)],
    "slides": lambda turn: [message(0), *(message(n) for n in range(turn // 2, turn))],
    "has the time in its first message": lambda turn: [message(-turn), *(message(n) for n in range(turn))],
    "repeats one message": lambda turn: [message(n if n % 2 else 0) for n in range(turn)],
    "alternates between two agents": lambda turn: [message(n) for n in range(turn % 2, turn + 1, 2)],
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_size_grows_in_proportion_to_the_turns(history):
    def size(turns):
        return len(msgspec.json.encode(pack_spans(spans_of(map(history, range(1, turns + 1))))))

    assert size(250) < 6 * size(50)


def test_unpacked_calls_share_their_messages():
    trial = Trial("id", "eval", "case", spans=spans_of([[dict(SYSTEM)], [dict(SYSTEM), message(1)]]))
    first, second = through_json(trial).spans
    assert first.input[0] is second.input[0]


def test_a_short_trace_is_left_as_it_is():
    trial = Trial("id", "eval", "case", spans=spans_of([[message(1)], [message(1), message(2)]]))
    assert pack_trial(trial) is trial


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed["messages"].pop(1),
        lambda packed: packed["spans"].pop(1),
        lambda packed: packed["spans"][2]["lists"][0]["pieces"].pop(),
        lambda packed: packed["spans"][2]["lists"][0].update(path=["input", "nowhere"]),
        lambda packed: packed["spans"][2]["lists"][0].update(path=[]),
    ],
)
def test_damage_is_an_error_and_never_a_shorter_conversation(damage):
    packed = pack_spans(spans_of([SYSTEM, *map(message, range(turn))] for turn in range(1, 5)))
    data = msgspec.json.decode(msgspec.json.encode(packed))
    damage(data)
    with pytest.raises(MissingMessage):
        unpack_spans(msgspec.convert(data, type(packed)))
