"""One budget covers a whole command and its resumes."""

import json

import pytest
from support.project import until
from support.provider import Raw, Say

import trialkit as tk
from trialkit.models.limits.spending import Charge, SpendingLog
from trialkit.tracing.background import calling_step

MODEL = '[models.m]\nmodel = "openai/m"\nprices = {input = 1, output = 250}\n'
PROJECTS = "".join(f'[projects.{name}]\ninclude = ["{name}_eval.py"]\n' for name in "abc")
EVAL = """
    @tk.eval(cases=[{"id": n} for n in range(6)])
    async def demo(id):
        await tk.model("m").chat(str(id))
"""
A_QUARTER = Say("ok", input=0, output=1000)
NO_TOKEN_COUNTS = Raw(json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).encode())


@pytest.fixture(autouse=True)
def priced_model(project, provider):
    """Each call costs $0.25, which is also what it is estimated at before the first reply."""
    provider.answer = lambda _: A_QUARTER
    project.write("trialkit.toml", MODEL)
    project.env["TRIALKIT_CACHE"] = "off"


def test_projects_and_their_resumes_share_a_budget(project, provider):
    project.write("trialkit.toml", MODEL + PROJECTS)
    for name in "abc":
        project.eval(EVAL, f"{name}_eval.py")
    _, second, third = project.run("--budget", "2", code=3)["runs"]
    assert len(provider.requests) == 8

    project.run("--resume", third, "--budget", "2.5", code=3)
    assert len(provider.requests) == 10
    project.run("--resume", second, "--budget", "2.5", code=3)
    assert len(provider.requests) == 10


def test_a_budget_in_a_projects_table_is_its_own(project, provider):
    project.write("trialkit.toml", f"budget = 0.5\n{MODEL}{PROJECTS}budget = 1\n")
    for name in "abc":
        project.eval(EVAL, f"{name}_eval.py")
    project.run(code=3)
    assert len(provider.requests) == 2 + 4


def test_both_sides_of_a_comparison_and_its_resume_share_a_budget(project, provider):
    provider.answer = lambda _: NO_TOKEN_COUNTS
    project.eval(EVAL)
    project.commit()
    project.run("--base", "main", "--budget", "1", code=3)
    project.run("--resume", code=3)
    assert len(provider.requests) == 4


def test_a_resume_is_not_charged_for_the_trials_that_base_reused(project, provider):
    project.eval(EVAL)
    project.commit()
    project.run()
    project.write("notes.txt", "a change")
    project.run("--base", "main", "--budget", "1", code=3)
    project.run("--resume", "--budget", "1.5")
    assert len(provider.requests) == 6 + 6


def test_a_resume_counts_replies_without_token_counts(project, provider):
    provider.answer = lambda _: NO_TOKEN_COUNTS
    project.eval(EVAL)
    project.run("--budget", "1", code=3)
    project.run("--resume", code=3)
    assert len(provider.requests) == 4
    project.run("--resume", "--budget", "1.5")


def test_a_resume_counts_the_calls_that_were_in_flight_at_a_kill(project, provider):
    provider.script(*[Say("never", delay=999)] * 3)
    project.eval(EVAL)
    run = project.start("run", "-j", "3", "--budget", "1")
    until(lambda: len(provider.requests) == 3)
    run.kill()
    run.wait()
    project.run("--resume", code=3)
    assert len(provider.requests) == 4


def test_a_budget_that_a_resume_adds_counts_earlier_calls_or_says_that_it_cannot(project, provider):
    provider.script(A_QUARTER, A_QUARTER, NO_TOKEN_COUNTS, Raw(b'{"error": "bad key"}', 401))
    project.eval(EVAL)
    project.run("-j", "1", code=3)
    printed = project.cli("run", "--resume", "--budget", "0.75", code=3).stdout
    assert "--budget does not count 1 earlier model call" in printed
    project.run("--resume", code=3)
    assert len(provider.requests) == 4 + 1


@pytest.mark.parametrize(
    ("call", "flags"),
    [
        ('client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])', []),
        ('asyncio.run(tk.model("m").chat("hi"))', ["--workers", "2"]),
    ],
)
def test_a_thread_started_at_import_keeps_to_the_budget(project, provider, call, flags):
    imports = "import openai; client = openai.OpenAI()" if "client" in call else "import asyncio"
    project.eval(f"""
        import queue, threading
        {imports}
        jobs = queue.Queue()

        def serve():
            while done := jobs.get():
                try:
                    {call}
                except Exception:
                    pass
                done.set()

        threading.Thread(target=serve, daemon=True).start()

        @tk.eval(cases=[{{"id": n}} for n in range(24)])
        def demo(id):
            jobs.put(done := threading.Event())
            done.wait()
    """)
    printed = project.cli("run", "--budget", "1", *flags, code=3).stdout
    assert "the budget of $1 is spent" in printed
    assert len(provider.requests) == 4


def test_a_thread_started_at_import_cannot_make_a_call_that_the_budget_misses(project, provider):
    project.eval("""
        import contextlib, os, threading, urllib3
        start = threading.Event()

        def call():
            start.wait()
            with contextlib.suppress(Exception):
                url = os.environ["ANTHROPIC_BASE_URL"] + "/api/chat"  # A format that cannot be read.
                urllib3.request("POST", url, json={"model": "m", "messages": [{"role": "user", "content": "hi"}]})

        thread = threading.Thread(target=call, daemon=True)
        thread.start()

        @tk.eval()
        def demo():
            start.set()
            thread.join()
    """)
    assert project.cli("run", "--budget", "1").returncode in (2, 3)
    assert provider.requests == []


def test_calls_after_a_run_do_not_belong_to_it(project, monkeypatch):
    monkeypatch.chdir(project.root)

    @tk.eval()
    def demo():
        assert True

    assert tk.run(demo, budget=1).status == "passed"
    assert calling_step() is None


def test_a_log_that_a_kill_cut_short_loses_no_charge(tmp_path):
    log = SpendingLog(tmp_path)
    log.append(Charge("first", "host m", 0.01, in_flight=True))
    log.append(Charge("second", "host m", 0.01, in_flight=True))
    log.append(Charge("first", "host m", 2.0, exact=True))
    log.append(Charge("second", "host m", 1.0, exact=True))
    log.path.write_bytes(log.path.read_bytes()[:-5])
    log.append(Charge("third", "host m", 0.5, exact=True))
    assert log.read().usd == 2 + 2 + 0.5
