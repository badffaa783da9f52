"""Tracing, through the installed command."""

import pytest


def shown(project, trial):
    return project.cli("show", "last", trial["id"], code=0).stdout


def test_trials_that_share_a_pool_and_a_logger_keep_their_own(project):
    project.eval("""
        import logging, time
        from concurrent.futures import ThreadPoolExecutor

        logging.basicConfig(level="INFO")
        POOL = ThreadPoolExecutor(2)

        @tk.span("work", kind="tool")
        def work(n):
            time.sleep(0.001)
            print("printed", n)
            logging.info("logged %s", n)
            tk.record("seen", n, mode="append")

        @tk.eval(cases=[{"id": str(n), "n": n} for n in range(12)])
        def demo(n):
            with tk.span("outer"):
                list(POOL.map(work, [n, n]))
            return n

        @demo.score
        def own(trial, n):
            inputs = [span.input for span in trial.spans.where("outer").children()]
            return inputs == [{"n": n}] * 2 and trial.outputs == {"seen": [n, n]}
    """)
    done = project.cli("run", code=0)
    assert "printed" not in done.stdout + done.stderr and "logged" not in done.stdout + done.stderr
    text = shown(project, next(trial for trial in project.trials() if trial["case"] == "7"))
    assert (text.count("logged 7"), text.count("logged"), text.count("printed")) == (2, 2, 2)


def test_a_clock_and_mocks_touch_no_other_trial_and_no_timeout(project):
    project.write("app.py", "def price(): return 'real'")
    project.eval("""
        import asyncio
        from datetime import date
        from app import price

        async def look():
            await asyncio.sleep(0.02)
            return [date.today().year, price()]

        @tk.eval(cases=[{"year": 2001}, {"year": 2002}], clock=lambda year: f"{year}-05-05", mocks={"app.price": int})
        async def frozen(year):
            assert await look() == [year, 0]

        @tk.eval(repeats=5)
        async def real():
            year, text = await look()
            assert year > 2020 and text == "real"

        @tk.eval(clock="2001-01-01", timeout=0.1)
        async def slow():
            await asyncio.sleep(60)
    """)
    project.run(code=1)
    assert {(t["eval"], t["status"]) for t in project.trials()} == {
        ("frozen", "passed"),
        ("real", "passed"),
        ("slow", "failed"),
    }


def test_an_output_that_breaks_its_schema_fails_the_trial(project):
    project.write("trialkit.toml", '[outputs.share]\nformat = "percent"\nschema = {type = "number", maximum = 1}')
    project.eval("""
        OUTPUTS = {"share": {"label": "Part"}, "plot": {"format": "image"}}

        @tk.eval(cases=[{"id": "fits", "share": 0.5}, {"id": "over", "share": 5}], outputs=OUTPUTS)
        def demo(share):
            tk.record("share", share)
            tk.record("plot", b"12345")
    """)
    project.run(code=1)
    trials = {trial["case"]: trial for trial in project.trials()}
    assert (trials["fits"]["status"], trials["over"]["status"]) == ("passed", "failed")
    assert "Part" in (text := shown(project, trials["fits"])) and "50.0%" in text
    assert trials["fits"]["outputs"]["plot"] == "plot" and "5 bytes" in text


def test_a_real_call_counts_once_with_capture_and_without(project, local_model):
    project.env = {"OPENAI_BASE_URL": f"{local_model}/v1", "OPENAI_API_KEY": "none"}
    project.eval("""
        import openai
        from openinference.instrumentation.openai import OpenAIInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from pydantic_ai import Agent

        STREAMS = [{"stream": False}, {"stream": True}]
        Agent.instrument_all()

        @tk.eval(cases=STREAMS)
        async def pydantic_ai(stream):
            agent = Agent("openai-chat:smollm2-135m", model_settings={"max_tokens": 4})
            if not stream:
                return (await agent.run("Hello")).output
            async with agent.run_stream("Hello") as result:
                return await result.get_output()

        @tk.fixture()
        def instrumented():
            OpenAIInstrumentor().instrument(tracer_provider=TracerProvider())
            yield
            OpenAIInstrumentor().uninstrument()

        @tk.eval(cases=STREAMS)
        async def openinference(stream, instrumented):
            options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
            reply = await openai.AsyncOpenAI().chat.completions.create(
                model="smollm2-135m", messages=[{"role": "user", "content": "Hello"}], max_tokens=4, **options
            )
            return len([chunk async for chunk in reply]) if stream else reply.id

        @pydantic_ai.score
        def genai(trial):
            return any("gen_ai.request.model" in span.attributes for span in trial.spans)

        @openinference.score
        def its_own(trial):
            return any("llm.model_name" in span.attributes for span in trial.spans)
    """)
    runs = (project.run("-j", 1, *flags)["results"] for flags in ([], ["--no-capture"]))
    both, alone = ([(each["usage"]["calls"], each["usage"]["input_tokens"]) for each in run] for run in runs)
    assert both == alone and [(calls, tokens > 0) for calls, tokens in both] == [(2, True)] * 2


def test_a_call_that_only_opentelemetry_saw_is_priced_and_budgeted(project):
    project.write("trialkit.toml", '[models."openai/own"]\nprices = {input = 1, output = 2}')
    project.eval("""
        @tk.eval(matrix={"model": ["own", "gpt-4o", "unheard-of"]})
        def demo(model):
            from opentelemetry import trace

            tokens = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 500}
            attributes = {"gen_ai.provider.name": "openai", "gen_ai.request.model": model} | tokens
            trace.get_tracer("app").start_span("chat", attributes=attributes).end()
    """)
    costs = {result["variant"]["model"]: result["cost"]["usd"] for result in project.run()["results"]}
    assert costs == {"own": pytest.approx(0.002), "gpt-4o": pytest.approx(0.0075), "unheard-of": None}
    [stopped] = project.run("--set", "model=own", "--repeats", 50, "--budget", 0.005, "-j", 1, code=3)["results"]
    assert (stopped["counts"]["passed"], stopped["cost"]["usd"]) == (3, pytest.approx(0.008))
    assert "prices = {" in project.cli("run", "--set", "model=unheard-of", "--budget", 1, code=2).stderr


def test_a_thread_that_crashes_tells_its_own_trial(project):
    project.eval("""
        import threading

        @tk.eval()
        def demo():
            thread = threading.Thread(target=lambda: 1 / 0)
            thread.start()
            thread.join()
    """)
    assert "ZeroDivisionError" not in project.cli("run", code=0).stderr
    assert "ZeroDivisionError" in shown(project, project.trials()[0])
