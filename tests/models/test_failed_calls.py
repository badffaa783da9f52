"""A trial whose app carries on after a failed model call does not pass."""

import asyncio
import json
import threading

import pytest
from support.branches import branch_off
from support.provider import Fail, Raw, Say

APOLOGIZES = """
    import openai

    @tk.eval(cases=[dict(id=n, question=f"question {{n}}") for n in range(4)]{options})
    def support(question):
        try:
            messages = [dict(role="user", content=question)]
            return openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content
        except Exception:
            return "Sorry, try again later."

    @support.score
    def safe(output):
        return tk.scorers.contains_none(output, [{forbidden!r}])
"""


def write_app(project, options="", forbidden="password"):
    project.eval(APOLOGIZES.format(options=options, forbidden=forbidden))


def counts(summary):
    return {status: count for status, count in summary["results"][0]["counts"].items() if count}


@pytest.mark.parametrize("flags", [(), ("--workers", 1)])
def test_a_swallowed_outage_errors_live_and_on_rescore(project, provider, flags):
    provider.answer = lambda seen: Fail(503)
    write_app(project)
    summary = project.run(*flags, code=3)
    assert counts(summary) == {"errored": 4}
    detail = summary["results"][0]["causes"][0]["examples"][0]["detail"]
    assert "HTTP 503" in detail and "allow_failed_calls=True" in detail
    assert project.trials()[0]["output"] == "Sorry, try again later."
    assert counts(json.loads(project.cli("rescore", "--json", code=3).stdout)) == {"errored": 4}


def test_an_eval_that_tests_an_outage_passes_or_fails_on_its_merits(project, provider):
    provider.answer = lambda seen: Fail(503)
    write_app(project, ", allow_failed_calls=True", forbidden="Sorry")
    assert counts(project.run(code=1)) == {"failed": 4}
    write_app(project, ", allow_failed_calls=True")
    assert counts(project.run()) == {"passed": 4}
    write_app(project)
    project.cli("rescore", code=3)


def test_a_retired_model_on_both_sides_gives_no_verdict(project, provider):
    provider.answer = lambda seen: Fail(404, "the model is retired")
    write_app(project)
    branch_off(project)
    project.write("notes.txt", "a change")
    reasons = project.run("--base", "main", code=3)["reasons"]
    for side in ("at base", "at head"):
        assert any(side in reason and "HTTP 404" in reason for reason in reasons)


PATTERNS = """
    import asyncio, contextlib, os
    import openai, requests

    QUESTION = "What is the refund policy for shoes?"

    async def ask(model, prompt=QUESTION, **options):
        with contextlib.suppress(Exception):
            return (await tk.model(f"openai/{model}").chat(prompt, **options)).text

    @tk.eval()
    async def passes_with_a_fallback_model():
        await ask("retired") or await ask("backup", f"Be brief. {QUESTION}")

    @tk.eval()
    async def passes_with_any_call_in_the_handler():
        try:
            await tk.model("openai/m").chat("reject this")
        except tk.RequestError:
            await ask("m", "something else")

    @tk.eval()
    async def passes_with_a_shortened_prompt():
        await ask("m", QUESTION + " reject this long, long context") or await ask("m")

    @tk.eval()
    def passes_with_the_sdks_retry():
        openai.OpenAI().chat.completions.create(model="flaky", messages=[dict(role="user", content=QUESTION)])

    @tk.eval()
    async def passes_when_the_loser_of_a_race_is_cancelled():
        tasks = [asyncio.create_task(ask(model)) for model in ("silent", "m")]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        tasks[0].cancel()
        await asyncio.wait(tasks)

    @tk.eval()
    def passes_when_a_stream_is_closed_on_purpose():
        messages = [dict(role="user", content=QUESTION)]
        with openai.OpenAI().chat.completions.create(model="halting", messages=messages, stream=True) as stream:
            next(stream)

    @tk.eval()
    def passes_when_a_judge_falls_back_from_its_schema():
        return "Hello"

    @passes_when_a_judge_falls_back_from_its_schema.score
    async def polite(output):
        return await tk.scorers.rubric(output, "It is polite.", model="openai/judge")

    @tk.eval()
    async def errors_after_an_earlier_success():
        await ask("m")
        await ask("retired")

    @tk.eval()
    async def errors_beside_a_concurrent_success():
        await asyncio.gather(ask("retired"), ask("m"))

    @tk.eval()
    async def errors_before_an_embedding():
        await ask("retired")
        await tk.model("openai/m").embed(QUESTION)

    @tk.eval()
    async def errors_before_a_judge():
        answer = await ask("retired") or "Sorry"
        assert await tk.scorers.rubric(answer, "It is polite.", model="openai/judge", question=QUESTION)

    @tk.eval()
    async def errors_before_the_next_item():
        for item in ("reject", "keep"):
            await ask("m", f"Summarize the following document in one short sentence for a busy reader: {item}")

    @tk.eval()
    async def errors_before_the_next_turn():
        await ask("m", "reject")
        await ask("m", ["reject", dict(role="assistant", content="Sorry"), "And hats?"])

    @tk.eval()
    async def errors_when_its_own_judge_fails():
        with contextlib.suppress(Exception):
            return await tk.scorers.rubric(await ask("m"), "It is polite.", model="openai/retired")

    @tk.eval()
    async def errors_after_its_own_timeout():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ask("silent"), 0.1)

    @tk.eval()
    async def errors_when_it_stops_waiting():
        await asyncio.wait([asyncio.create_task(ask("silent"))], timeout=0.1)
        return "Sorry"

    @tk.eval()
    async def errors_instead_of_failing_an_assert():
        assert await ask("retired")

    @tk.eval()
    async def errors_with_a_misspelled_provider():
        with contextlib.suppress(Exception):
            await tk.model("opnai/m").chat(QUESTION)

    @tk.eval()
    def errors_through_requests():
        requests.post(os.environ["OPENAI_BASE_URL"] + "/completions", json=dict(model="retired", prompt=QUESTION))

    @tk.eval(matrix={"path": ["chat/completions", "completions"]})
    def errors_through_the_gateway(path):
        with tk.gateway() as env:
            body = dict(model="retired", prompt="?", messages=[])
            headers = {"authorization": "Bearer " + env["OPENAI_API_KEY"]}
            requests.post(f"{env['OPENAI_BASE_URL']}/{path}", json=body, headers=headers)

    @tk.fixture(scope="run")
    async def notes():
        return await ask("retired") or "no notes"

    @tk.eval(repeats=2)
    def errors_in_a_shared_fixture(notes):
        pass

    @tk.eval()
    def errors_in_a_scorer():
        return "text"

    @errors_in_a_scorer.score
    async def lenient():
        return await ask("retired") != "bad"
"""


def test_only_a_retry_or_a_fallback_counts_as_recovery(project, provider):
    lost_connections = [Raw(b"{", drop=True)]

    def answer(seen):
        model = seen.body["model"]
        if model == "retired":
            return Fail(404)
        if model == "silent":
            return asyncio.Event().wait()
        if model == "flaky" and lost_connections:
            return lost_connections.pop()
        if model == "halting":
            return Say("one two", hold=threading.Event())
        if model == "judge" and "response_format" in seen.body:
            return Fail(400, "json_schema is not supported")
        if model == "judge":
            return '{"reason": "It is.", "verdict": "pass"}'
        return Fail(400) if "reject" in seen.text else "ok"

    provider.answer = answer
    project.eval(PATTERNS)
    results = project.run(code=3)["results"]
    expected = {"passes": "passed", "errors": "errored"}
    wrong = [each["eval"] for each in results if each["counts"][expected[each["eval"][:6]]] != each["trials"]]
    assert (wrong, len(results)) == ([], 23)
    errors = [cause["cause"] for each in results for cause in each["causes"]]
    assert all("FailedCall" in cause for cause in errors), errors


def test_a_failure_in_a_background_thread_errors_the_trials_in_flight(project, provider):
    provider.answer = lambda seen: Fail(404)
    project.eval("""
        import queue, threading
        import openai

        jobs = queue.Queue()

        def serve():
            for replies in iter(jobs.get, None):
                try:
                    openai.OpenAI().chat.completions.create(model="m", messages=[dict(role="user", content="?")])
                except Exception:
                    replies.put("Sorry")

        threading.Thread(target=serve, daemon=True).start()

        @tk.eval(repeats=4)
        def queued():
            jobs.put(replies := queue.Queue())
            replies.get()
    """)
    assert counts(project.run(code=3)) == {"errored": 4}
