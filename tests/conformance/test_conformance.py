"""An unchanged agent on each real library is traced, priced, cached and budgeted, whether or not it streams."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.scenario import ANSWER, LIBRARIES, PRICES, QUESTION, TOKENS, TOOL_ARGUMENTS, TOOL_RESULT

TESTS = Path(__file__).parents[1]

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("conformance"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What run_agents.py saw. It gets its own home folder, and none of the caller's settings or keys."""
    folder = tmp_path_factory.mktemp("conformance")
    env = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    env |= {"HOME": str(folder), "USERPROFILE": str(folder), "PYTHONPATH": str(TESTS)}
    command = [sys.executable, "-m", "conformance.run_agents", "results.json"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def runs(request, results, library):
    return results["libraries"][library][request.param]


def assert_conversation_is_traced(run):
    assert run["exit_code"] == 0, run["trials"]
    assert run["trials"][0]["output"] == ANSWER
    first, second = run["spans"]  # Each call is counted once, and has no HTTP span as well.

    assert any(message["role"] == "user" and QUESTION in message["content"] for message in first["input"])
    [asked_for] = first["call"]["tool_calls"]
    assert (asked_for["name"], asked_for["arguments"]) == ("get_weather", TOOL_ARGUMENTS)

    [sent_back] = [call for message in second["input"] for call in message.get("tool_calls", [])]
    assert (sent_back["name"], sent_back["arguments"]) == ("get_weather", TOOL_ARGUMENTS)
    [result] = [message for message in second["input"] if message["role"] == "tool"]
    assert TOOL_RESULT in result["content"]
    assert second["output"] == ANSWER


def test_messages_and_tool_calls_are_right(runs):
    assert_conversation_is_traced(runs["first"])
    assert runs["first"]["requests"] == 2


def test_tokens_and_cost_are_right(runs, library):
    calls = [span["call"] for span in runs["first"]["spans"]]
    assert [(call["usage"]["input_tokens"], call["usage"]["output_tokens"]) for call in calls] == TOKENS

    _, model = LIBRARIES[library]
    input_price, output_price = PRICES[model]
    costs = [(inputs * input_price + outputs * output_price) / 1e6 for inputs, outputs in TOKENS]
    assert [call["cost"]["usd"] for call in calls] == pytest.approx(costs)


def test_a_second_run_sends_nothing(runs):
    assert_conversation_is_traced(runs["second"])
    assert runs["second"]["requests"] == 0
    assert all(span["call"]["cached"] for span in runs["second"]["spans"])


def test_a_budget_stops_the_agent_after_its_first_call(runs):
    run = runs["budgeted"]
    assert (run["exit_code"], run["requests"]) == (3, 1)
    assert "is spent" in " ".join(run["reasons"])


@pytest.mark.parametrize("mode", ["whole", "streamed"])
def test_the_agents_stream_only_when_they_should(results, library, mode):
    answer = results["libraries"][library][mode]["first"]["spans"][-1]
    assert (answer["call"].get("first_token") is not None) == (mode == "streamed")


def test_no_library_tried_to_reach_another_host(results):
    assert results["other_hosts"] == []


def test_the_manuals_table_lists_exactly_these_libraries():
    manual = (TESTS.parent / "docs" / "models.md").read_text(encoding="utf-8")
    section = manual.partition("### Tested libraries")[2].partition("\n#")[0]
    assert re.findall(r"^\| (.+?) \|", section, re.MULTILINE)[2:] == list(LIBRARIES)
