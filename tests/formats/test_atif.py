import json
from datetime import datetime

import pytest
from support.benchmarks import MODEL, SOLVE, bash, bench, greeting, solver
from support.exchanging import imported as imported
from support.exchanging import results_of
from support.provider import Say

import trialkit as tk
from trialkit.records.span_transcripts import build_transcript

AGENT_ONLY = {"model_name", "reasoning_content", "tool_calls", "metrics", "observation", "llm_call_count"}


def check_shape(trajectory):
    """What ATIF asks of the keys that we write."""
    assert trajectory.keys() == {"schema_version", "session_id", "agent", "steps", "final_metrics", "extra"}
    assert {"name", "version"} <= trajectory["agent"].keys() <= {"name", "version", "model_name", "tool_definitions"}
    assert trajectory["steps"]
    for number, step in enumerate(trajectory["steps"], 1):
        allowed = {"step_id", "source", "message", "timestamp"} | (AGENT_ONLY if step["source"] == "agent" else set())
        assert step.keys() <= allowed and step["source"] in ("system", "user", "agent")
        assert step["step_id"] == number and isinstance(step["message"], str)
        assert "timestamp" not in step or datetime.fromisoformat(step["timestamp"])
        assert step.get("metrics", {}).keys() <= {
            "prompt_tokens",
            "completion_tokens",
            "cached_tokens",
            "cost_usd",
            "extra",
        }
        calls = {call["tool_call_id"]: call for call in step.get("tool_calls", [])}
        assert len(calls) == len(step.get("tool_calls", []))
        assert all(isinstance(call["arguments"], dict) for call in calls.values())
        for result in step.get("observation", {}).get("results", []):
            assert result["source_call_id"] in calls and isinstance(result["content"], str)


def exported(project):
    project.cli("export", "--format", "atif", "-o", "atif", code=0)
    found = [json.loads(path.read_bytes()) for path in (project.root / "atif").iterdir()]
    for trajectory in found:
        check_shape(trajectory)
    return sorted(
        found, key=lambda each: json.dumps([each["extra"]["trialkit"][k] for k in ("eval", "case", "variant")])
    )


def outline(trajectory):
    return [
        (step["source"], [call["function_name"] for call in step.get("tool_calls", [])], "metrics" in step)
        for step in trajectory["steps"]
    ]


def test_agents_on_a_task(project, provider):
    greeting(project.root / "tasks/a")
    greeting(project.root / "tasks/b")
    provider.answer = lambda seen: solver()(seen) if "(a)" in str(seen.body) else bash("echo again", cached=4)
    bench(
        project, "tasks", "--agent", "shell", "--agent", "oracle", "--agent", "nop", "--model", MODEL, "--max-steps", 2
    )
    nop, oracle, solved, _, _, stopped = exported(project)
    assert outline(nop) == [("user", [], False)]
    assert outline(solved) == [
        ("system", [], False),
        ("user", [], False),
        ("agent", ["bash"], True),
        ("agent", ["submit"], True),
    ]
    assert solved["steps"][2]["tool_calls"][0]["arguments"] == {"command": SOLVE}
    assert solved["steps"][2]["observation"]["results"][0]["content"] == "[exit code 0]"
    assert stopped["steps"][-1]["observation"]["results"][0]["content"] == "again\n"
    totals = {"total_prompt_tokens": 20, "total_completion_tokens": 10, "total_cached_tokens": 8, "total_steps": 4}
    assert totals.items() <= stopped["final_metrics"].items() and stopped["final_metrics"]["total_cost_usd"] > 0
    assert ("agent", ["bash"], False) in outline(oracle) and "test.sh" not in json.dumps(oracle["steps"])
    assert [each["agent"]["name"] for each in (oracle, solved)] == ["oracle", "shell"]
    assert "Write hello" in oracle["steps"][0]["message"]


def test_a_conversation_goes_out_and_comes_back(project, provider):
    provider.script(Say(tools=[("refund", {"order": 7})]), "Done.", "Bye.")
    project.eval("""
        @tk.span("refund", kind="tool")
        def refund(order):
            raise KeyError(order)

        async def shop(message):
            reply = await tk.model("openai/gpt-4o").chat(message)
            if reply.tool_calls:
                try:
                    refund(7)
                except KeyError:
                    reply = await tk.model("openai/gpt-4o").chat("It failed")
            return reply.text

        @tk.eval
        async def talk():
            return (await tk.converse(tk.agent(shop, version="2"), user=["Refund 7", "Thanks"])).reply

        @talk.score
        def polite(output):
            return output == "Bye."

        @tk.eval(cases=[{"q": 2}])
        def untraced(q):
            return q * 2
    """)
    before = project.run(code=3)
    talk, untraced = exported(project)
    assert outline(talk) == [("user", [], False), ("agent", ["refund"], True), ("user", [], False), ("agent", [], True)]
    assert (talk["agent"]["name"], talk["agent"]["version"], talk["steps"][1]["llm_call_count"]) == ("shop", "2", 2)
    assert "KeyError" in talk["steps"][1]["observation"]["results"][0]["content"]
    assert [step["message"] for step in untraced["steps"]] == ['{"q": 2}', "4"]
    assert "--trial" in project.cli("export", "--format", "atif", "-o", "one.json", code=2).stderr

    after = json.loads(project.cli("import", "atif", "--json", code=0).stdout)
    for key in ("counts", "usage", "pass_rate"):
        assert {r["eval"]: r[key] for r in after["results"]} == {r["eval"]: r[key] for r in before["results"]}
    id = project.trials("--eval", "talk")[0]["id"]
    project.cli("export", "--format", "atif", "--trial", id, "-o", "one.json", code=0)
    assert json.loads((project.root / "one.json").read_bytes())["steps"] == talk["steps"]


def test_another_program_s_trajectory(imported):
    step = {"step_id": 2, "source": "agent", "message": "Looking.", "timestamp": "2026-01-01T00:00:05Z"}
    step |= {"tool_calls": [{"tool_call_id": "c", "function_name": "ls", "arguments": {}}]}
    step |= {"observation": {"results": [{"source_call_id": "c", "content": [{"type": "text", "text": "a.txt"}]}]}}
    step |= {"metrics": {"prompt_tokens": 100, "cached_tokens": 60, "completion_tokens": 9, "cost_usd": 0.25}}
    first = {"step_id": 1, "source": "user", "message": [{"type": "text", "text": "List"}]}
    trajectory = {"schema_version": "ATIF-v1.6", "agent": {"name": "x", "version": "1"}, "steps": [first, step]}
    trajectory |= {"final_metrics": {"total_prompt_tokens": 150, "total_cost_usd": 0.75}}
    run = imported("t.json", json.dumps(trajectory))
    (tally,), (result,) = run.results, results_of(run)
    assert (result.status, tally.variant, tally.usage.input_tokens, tally.cost.usd) == (
        "unscored",
        {"agent": "x"},
        150,
        0.75,
    )
    assert str(build_transcript(result.trial.spans)) == "user: List\ntool: ls({}) -> a.txt\nassistant: Looking."
    for change, message in [({"schema_version": "ATIF-v2.0"}, "reads ATIF-v1"), ({"steps": [{}]}, "lacks 'source'")]:
        with pytest.raises(tk.UsageError, match=message):
            imported("t.json", json.dumps(trajectory | change))
