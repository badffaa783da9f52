from contextlib import contextmanager

import pytest
from support.provider import Fail, Say

from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.project.config import find_config
from trialkit.runs.model_session import UnusableReply, open_model_session
from trialkit.runs.project import open_project

CONFIG = """
[models.priced]
model = "openai/small"
prices = {input = 100000.0, output = 0.0}
"""  # Each scripted call has 10 input tokens, so it costs $1.
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture
def session(tmp_path, provider):
    (tmp_path / "trialkit.toml").write_text(CONFIG)

    @contextmanager
    def start(model="priced", spent_usd=0.0, **flags):
        with (
            open_project(find_config(tmp_path / "trialkit.toml"), flags=flags) as project,
            open_model_session(project, model, spent_usd) as opened,
        ):
            yield opened

    return start


def test_calls_are_recorded_and_replayed_in_order(session, provider):
    provider.script("first", "second")
    with session(cache="use") as recording:
        assert [recording.chat("hi").text for _ in range(2)] == ["first", "second"]
    with session(cache="only") as replay:
        assert [replay.chat("hi").text for _ in range(2)] == ["first", "second"]
        with pytest.raises(OutsideError, match="--cache only has no recording"):
            replay.chat("new")
    assert (recording.spend.cost.usd, replay.spend.cost.usd, len(provider.requests)) == (2, 0, 2)


def test_concurrent_calls_stop_at_the_budget(session, provider):
    with session(budget=4.0, spent_usd=1.0) as opened, pytest.raises(Halted, match="budget of \\$4 is spent"):
        list(opened.map(opened.chat, [f"{number} " * 10 for number in range(50)]))
    assert len(provider.requests) == 3


def test_a_budget_needs_a_price_and_a_model_needs_a_provider(session):
    with session("ollama/unpriced", budget=1.0) as opened, pytest.raises(UsageError, match="price of"):
        opened.chat("hi")
    with pytest.raises(UsageError, match="nonsense"), session("nonsense"):
        pass


def test_map_keeps_the_order_and_the_limit_on_concurrency(session, provider):
    provider.answer = lambda seen: Say(seen.text, delay=0.02)
    prompts = [str(number) for number in range(12)]
    with session(concurrency=3) as opened:
        assert [reply.text for reply in opened.map(opened.chat, prompts)] == prompts
    assert provider.most_flying == 3


def test_json_is_asked_for_twice_and_without_a_schema_that_is_rejected(session, provider):
    provider.script(Fail(400, "response_format json_schema is not supported"), "no", '{"n": 2}', "no", "no")
    with session() as opened:
        assert opened.ask_for_json("count", "Reply in JSON.", SCHEMA, lambda reply: reply["n"]) == 2
        with pytest.raises(UnusableReply, match="it is not JSON"):
            opened.ask_for_json("count", "Reply in JSON.", SCHEMA, dict)
