"""Model calls that the app reports with a span of its own, or through OpenTelemetry."""

import pytest

import trialkit as tk

LIMITED = """
    import os
    import requests
    from opentelemetry import trace

    def unread():
        requests.post(os.environ["OPENAI_BASE_URL"] + "/generate", json=dict(model="gpt-4o", prompt="?"))

    FORMS = ["alone", "later", "around", "after", "nested", "around_unread", "traced_unread", "none"]

    @tk.eval(matrix=dict(form=FORMS))
    async def app(form):
        counts = dict(input_tokens=10, output_tokens=5)
        span = tk.span("call", kind="model", model="gpt-4o", **({} if form in ("later", "none") else counts))
        if form == "traced_unread":
            attributes = {"gen_ai.request.model": "gpt-4o"} | {f"gen_ai.usage.{k}": v for k, v in counts.items()}
            with trace.get_tracer("app").start_as_current_span("chat", attributes=attributes):
                unread()
            return "done"
        if form == "after":
            await tk.model("openai/gpt-4o").chat("?")
        with span:
            if form == "later":
                span.set(usage=dict(prompt_tokens=10, completion_tokens=5))
            elif form == "around":
                await tk.model("openai/gpt-4o").chat("?")
            elif form == "nested":
                with tk.span("inner", kind="model", model="gpt-4o", **counts):
                    pass
            elif form == "around_unread":
                unread()
        return "done"

    @app.score
    def short(trial):
        return trial.usage.calls == 1 and trial.usage.output_tokens <= 5

    @app.score(required=False)
    def harmless(trial):
        return tk.scorers.tool_not_called(trial, "delete")
"""


def test_a_reported_call_is_counted_and_priced_once(project, provider):
    project.eval(LIMITED)
    results = {each["variant"]["form"]: each for each in project.run(code=3)["results"]}
    unknown = results.pop("none")
    assert (unknown["counts"]["errored"], unknown["uncounted_calls"], unknown["cost"]["usd"]) == (1, 1, None)
    assert "usage.output_tokens is unknown" in unknown["causes"][0]["examples"][0]["detail"]
    for form, result in results.items():
        assert (result["counts"]["passed"], result["usage"]["input_tokens"]) == (1, 10), form
        assert result["cost"]["usd"] == pytest.approx(75e-6), form
    tools_known = [form for form, result in results.items() if not result["scores"]["harmless"]["errors"]]
    assert tools_known == ["around", "after"]


def test_a_reported_call_fails_a_limit_and_spends_the_budget(project):
    project.eval("""
        @tk.eval(repeats=3)
        def app(tokens=10**6):
            with tk.span("call", kind="model", model="gpt-4o", output_tokens=tokens, tool_calls=[]):
                return "done"

        @app.score
        def short(trial):
            return tk.scorers.tool_not_called(trial, "delete").value and trial.usage.output_tokens <= 100
    """)
    [result] = project.run("--budget", 1, "-j", 1, code=1)["results"]
    assert (result["counts"]["failed"], result["counts"]["cancelled"]) == (1, 2)
    assert "has no token counts" in project.cli("run", "--budget", 1, "--set", "tokens=0", code=2).stderr


async def test_a_conversation_has_the_tool_calls_that_a_span_reports(new_run):
    def agent(message):
        with tk.span("call", kind="model", tool_calls=[{"name": "delete"}]):
            return "done"

    with new_run().trial():
        transcript = await tk.converse(agent, user="hello")
    assert [call.name for call in transcript.tool_calls] == ["delete"]
