"""A stream is whole only if every choice has ended, and the app got it without an error."""

import json
from contextlib import suppress

import openai
import pytest
from support.provider import Raw

from trialkit.errors import CUT_REPLY


def events(*choices, done=False):
    lines = [json.dumps({"choices": [choice]}) for choice in choices] + ["[DONE]"] * done
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def choice(index, finish_reason=None):
    return {"index": index, "delta": {"content": "a"}, "finish_reason": finish_reason}


@pytest.mark.parametrize(
    ("content", "drop", "whole"),
    [
        (events(choice(0, "stop"), choice(1)), True, False),
        (events(choice(0, "stop"), choice(1)), False, False),
        (events(choice(0, "stop"), choice(1), done=True), False, False),
        (events(choice(0, "stop")), False, False),
        (events(choice(0, "stop"), choice(1, "stop")), True, False),
        (events(choice(0), choice(1, "stop"), choice(0, "stop"), done=True), False, True),
        (events(choice(0, "stop"), done=True), False, True),  # A server that ignores `n`.
    ],
)
def test_a_stream_with_two_choices(provider, new_run, content, drop, whole):
    provider.answer = lambda seen: Raw(content, stream=True, drop=drop)
    run, client = new_run(cache="use"), openai.OpenAI()
    for _ in range(2):
        with run.trial() as step, suppress(Exception):
            list(client.chat.completions.create(model="m", messages=[], n=2, stream=True))
        assert (step.external_failure and step.external_failure.type) == (None if whole else CUT_REPLY)
    assert len(provider.requests) == (1 if whole else 2)
