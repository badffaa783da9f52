import asyncio
import inspect

import pytest
from support.stepping import Unprintable, step, tree

from trialkit.tracing import spans
from trialkit.tracing.spans import span


@span("add", kind="tool", unit="m")
def add(a, b=1):
    return a + b


@span
def words(text):
    for word in text.split():
        with span("inner"):
            yield word
    return "done"


@span("stream")
async def stream(count):
    for number in range(count):
        with span("inner"):
            await asyncio.sleep(0)
        yield number


async def test_everything_works_outside_a_trial():
    with span("a", input=Unprintable()) as opened:
        opened.set(1)
    assert (add(1), list(words("a b")), [n async for n in stream(2)]) == (2, ["a", "b"], [0, 1])
    assert inspect.isgeneratorfunction(words) and inspect.isasyncgenfunction(stream)


def test_a_decorator_notes_arguments_and_result():
    with step() as running, span("outer"):
        add(2, b=3)
        with pytest.raises(TypeError, match=r"add\(\) missing"):
            add()
    added = running.spans[2]
    assert (added.kind, added.input, added.output, added.attributes) == ("tool", {"a": 2, "b": 3}, 5, {"unit": "m"})
    assert tree(running) == [("outer", None), ("add", "outer"), ("add", "outer")]
    assert running.spans[3].error.startswith("TypeError")


def test_a_generator_is_parent_of_its_own_work_only():
    with step() as running:
        for _ in words("a b"):
            add(1)
    assert tree(running) == [("words", None), ("inner", "words"), ("add", None), ("inner", "words"), ("add", None)]
    assert running.spans[1].output == "ab"
    assert running.spans[1].duration is not None


async def test_an_async_generator_left_early_ends_without_an_error():
    with step() as running:
        numbers = stream(5)
        assert [await anext(numbers), await anext(numbers)] == [0, 1]
        add(1)
        await numbers.aclose()
    assert tree(running) == [("stream", None), ("inner", "stream"), ("inner", "stream"), ("add", None)]
    assert (running.spans[1].output, running.spans[1].error) == ([0, 1], None)


def test_a_generator_still_takes_values_and_exceptions():
    @span("echo")
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            return "caught"

    with step():
        generator = echo()
        assert (next(generator), generator.send(7)) == ("ready", 7)
        with pytest.raises(StopIteration, match="caught"):
            generator.throw(KeyError())


def test_values_and_errors_that_cannot_be_printed():
    with step() as running, pytest.raises(Unprintable), span("\ud800", input=Unprintable(), x=float("nan")):
        raise Unprintable
    kept = running.spans[1]
    assert (kept.name, kept.input, kept.error) == ("\\ud800", "<Unprintable>", "Unprintable")


def test_past_the_limit_calls_are_still_kept(monkeypatch):
    monkeypatch.setattr(spans, "MAX_SPANS", 2)
    with step() as running, span("outer"):
        for _ in range(5):
            with span("busy") as opened:
                opened.set("x")
        with span("dropped"):
            add(1)
    assert tree(running) == [("outer", None), ("busy", "outer"), ("add", "outer")]
    assert ["after 2 spans" in log.text for log in running.logs] == [True]
