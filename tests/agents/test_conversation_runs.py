"""Conversations and transcripts, through the installed command."""

import json

from support.provider import Fail, Say

SHOP = """
import trialkit as tk

@tk.span("refund", kind="tool")
def refund(order, notify=True):
    return f"refunded {order}"

def shop(messages):
    while (reply := tk.wait(tk.model("openai/shop").chat(messages))).tool_calls:
        messages.append(reply)
        for call in reply.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": refund(**call.arguments)})
    return reply.text
"""


def test_checks_stop_or_go_on_and_scorers_see_what_there_is(project):
    project.eval("""
        import asyncio, time

        def asserts(reply):
            assert reply == "no"

        async def requires(reply):
            tk.require(reply == "no")

        def notes(reply):
            tk.check(reply == "A")

        def calls_a_tool(transcript):
            with tk.span("peek", kind="tool"):
                return True

        CHECKS = {
            "holds": tk.checkpoint(lambda reply: reply == "A"),
            "notes": tk.checkpoint(notes),
            "skips": tk.checkpoint(lambda: tk.Score(0.2), pass_at=0.1),
            "peeks": calls_a_tool,
            "goes on": lambda reply: reply == "no",
            "lets go": tk.checkpoint(lambda reply: reply == "no", stop=False),
            "asserts": asserts,
            "stops": tk.checkpoint(lambda turn: tk.scorers.contains(turn.reply, "no"), "says no"),
            "requires": requires,
            "forgets": lambda reply: None,
        }

        @tk.eval(cases=[{"id": name} for name in CHECKS])
        def demo(case):
            return tk.wait(tk.converse(lambda text: text.upper(), user=["a", CHECKS[case["id"]], "b"]))

        @demo.score
        def seen(output: tk.Transcript, trial):
            return {"whole": len(output.turns) == 2, "same": output == trial.transcript and not output.tool_calls}

        @tk.eval(timeout=0.3)
        async def hangs():
            return await tk.converse(lambda text: time.sleep(600), user="a")

        @tk.eval
        async def at_once(trial):
            async def slow(text):
                await asyncio.sleep(0.01)
                return text

            both = await asyncio.gather(*(tk.converse(slow, user=list(turns)) for turns in ("ab", "cd")))
            assert [each.reply for each in both] == ["b", "d"]
            assert [message.content for message in trial.transcript.messages] == list("aabbccdd")
    """)
    project.run(code=1)
    trials = project.trials()
    got = {
        t["case"]: (t["status"], t["scores"], (t["output"] or {}).get("ended")) for t in trials if t["eval"] == "demo"
    }
    whole, part = {"whole": 1, "same": 1}, {"whole": 0, "same": 1}
    assert got == {
        **dict.fromkeys(["holds", "notes", "skips", "peeks"], ("passed", whole, "script")),
        **dict.fromkeys(["goes on", "lets go", "asserts"], ("failed", whole, "script")),
        **dict.fromkeys(["stops", "requires"], ("failed", part, "checkpoint")),
        "forgets": ("errored", part, None),  # Its partial transcript is scored.
    }
    assert {t["eval"]: t["status"] for t in trials if t["eval"] != "demo"} == {"hangs": "failed", "at_once": "passed"}
    assert 'check failed: says no: lacks "no"' in next(t["reason"] for t in trials if t["case"] == "stops")


def test_a_simulated_user_and_judges_are_counted_apart_and_a_rescore_sees_the_same(project, provider):
    def answer(seen):
        if seen.body["model"] == "judge":
            return json.dumps({"reason": "", "verdict": "pass" if "refunded 7" in seen.text else "fail"})
        if seen.body["model"] == "user":
            return "Refund order 7"
        return "Done" if seen.text == "refunded 7" else Say(tools=[("refund", {"order": 7})])

    provider.answer = answer
    project.write("shop.py", SHOP)
    project.eval("""
        from shop import shop

        @tk.eval(matrix={"agent": [tk.agent(shop, version="3")]})
        async def demo(agent):
            user = tk.simulated_user("Get a refund.", model="openai/user")
            judged = lambda turn: tk.scorers.rubric(turn, "It refunds.", model="openai/judge")
            return await tk.converse(agent, user=[user, judged], max_turns=2)

        @demo.score
        async def seen(output, trial):
            sources = {"output": output, "trial": trial, "spans": trial.spans, "calls": trial.calls}
            return {k: tk.scorers.tool_called(v, "refund", {"order": 7}, times=2) for k, v in sources.items()}

        @demo.score
        def same(output: tk.Transcript, trial):
            assert trial.spans[0].attributes.items() >= {"agent": "shop", "version": "3", "runtime": "python"}.items()
            return output == trial.transcript and (output.ended, output.reply) == ("max_turns", "Done")

        @demo.score
        def judged(output):
            return tk.scorers.rubric(output, "It refunds.", model="openai/judge")
    """)
    (result,) = project.run("--workers", 1)["results"]
    assert (result["variant"], result["usage"]["calls"]) == ({"agent": "shop"}, 4)
    assert [seen.body["model"] for seen in provider.requests].count("user") == 3
    scores = project.trials()[0]["scores"]
    project.cli("rescore", code=0)
    assert project.trials()[0]["scores"] == scores and len(scores) == 6


def test_a_users_failure_is_retried_and_never_the_agents(project, provider):
    provider.answer = lambda seen: Fail(400, "no such thing")
    project.eval("""
        @tk.eval
        async def demo():
            return await tk.converse(lambda text: "ok", user=tk.simulated_user("Ask.", model="openai/user"))
    """)
    project.run(code=3)
    (trial,) = project.trials()
    assert trial["status"] == "errored" and "user" in str(trial["error"]) and len(provider.requests) == 2


def test_a_traced_app_has_a_transcript(project, provider):
    provider.answer = lambda seen: "Done" if "refunded" in seen.text else Say(tools=[("refund", {"order": 7})])
    project.write("shop.py", SHOP)
    project.eval("""
        from pydantic_ai import Agent
        from shop import refund, shop

        Agent.instrument_all()

        @tk.eval(matrix={"app": ["own", "pydantic-ai"]})
        async def demo(app):
            if app == "own":
                return shop([{"role": "user", "content": "Refund 7"}])
            return (await Agent("openai-chat:shop", tools=[refund]).run("Refund 7")).output

        @demo.score
        def told(trial):
            lines = ["user: Refund 7", 'tool: refund({"order": 7}) -> refunded 7', "assistant: Done"]
            return tk.scorers.exact(str(trial.transcript).splitlines(), lines)
    """)
    project.run()
    project.run("--no-capture", "--set", "app=pydantic-ai")


def test_the_local_model_plays_both_sides(project, local_model):
    project.env["OPENAI_BASE_URL"] = f"{local_model}/v1"
    project.eval("""
        MODEL = tk.model("openai/smollm2-135m", max_tokens=6, temperature=0)

        @tk.eval
        async def demo():
            return await tk.converse(MODEL, user=tk.simulated_user("You want to buy tea.", model=MODEL), max_turns=2)

        @demo.score
        def spoke(output: tk.Transcript, trial):
            return 1 <= len(output.turns) == len(trial.calls) <= 2 and all(each.content for each in output.messages)
    """)
    project.run()


def test_an_apps_tool_results_come_from_its_next_request(project, provider):
    provider.script(Say(tools=[("ls", {})]), "Empty")
    project.eval("""
        @tk.eval
        async def demo(trial):
            model, messages = tk.model("anthropic/m"), ["List it"]
            messages.append(reply := await model.chat(messages))
            await model.chat([*messages, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "none"}])
            assert str(trial.transcript).splitlines() == ["user: List it", "tool: ls({}) -> none", "assistant: Empty"]
    """)
    project.run()
