"""Threads and tasks that outlive their trial."""

import asyncio

import pytest

import trialkit as tk
from trialkit.runner import supervised_worker

QUEUE_WORKER = """
    import queue, threading
    from concurrent.futures import Future
    jobs, started = queue.Queue(), []

    def serve():
        while True:
            question, answer = jobs.get()
            tk.check(question != "q3", "is allowed")
            try:
                answer.set_result(tk.wait(tk.model("priced").chat(question)).text)
            except Exception:
                answer.set_result("ok")

    @tk.eval(cases=[{"question": f"q{n}"} for n in range(4)])
    def asks(question):
        if not started:
            started.append(threading.Thread(target=serve, daemon=True).start())
        jobs.put((question, answer := Future()))
        assert answer.result() == "ok"
"""


@pytest.fixture
def queued(project, provider):
    project.write("trialkit.toml", '[models.priced]\nmodel = "openai/m"\nprices = {input = 100000, output = 0}')
    project.eval(QUEUE_WORKER)
    return project


@pytest.mark.parametrize("workers", [0, 1])
def test_a_worker_that_the_first_trial_starts_serves_the_rest(queued, provider, workers):
    summary = queued.run("-j", "1", "--workers", workers, "--cache", "use", code=3)
    [result] = summary["results"]
    assert (len(provider.requests), result["usage"]["calls"], result["cost"]["usd"]) == (4, 4, pytest.approx(4))
    assert ['"is allowed" failed' in reason for reason in summary["reasons"]] == [True]
    assert queued.run("-j", "1", "--cache", "only", code=3)["results"][0]["usage"]["cached_calls"] == 4


def test_its_calls_stop_at_the_budget_and_at_a_miss_though_the_app_swallows_both(queued, provider):
    counts = queued.run("-j", "1", "--budget", "2", "--cache", "use", code=3)["results"][0]["counts"]
    assert (len(provider.requests), counts["passed"], counts["cancelled"]) == (2, 2, 2)
    counts = queued.run("-j", "1", "--cache", "only", code=3)["results"][0]["counts"]
    assert (len(provider.requests), counts["passed"], counts["errored"]) == (2, 2, 2)


def test_a_call_that_is_in_flight_when_its_trial_ends_is_counted_once(project, provider):
    project.eval("""
        import asyncio
        tasks = []

        @tk.eval(repeats=2)
        async def fires(trial):
            if trial.repeat:
                await tasks[0]
            else:
                tasks.append(asyncio.create_task(tk.model("openai/m").chat("hi")))
                await asyncio.sleep(0)
    """)
    assert project.run("-j", "1")["results"][0]["usage"]["calls"] == 1


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_an_abandoned_thread_that_prints_harms_neither_the_json_nor_the_exit_code(project, stream):
    project.eval(f"""
        import atexit, pathlib, sys
        atexit.register(pathlib.Path("flushed").touch)

        @tk.eval(timeout=0.2)
        def loud():
            while True:
                print("noise", file=sys.{stream})
    """)
    assert project.run(code=1)["results"][0]["counts"]["failed"] == 1
    assert (project.root / "flushed").exists()


@pytest.mark.parametrize(
    ("workers", "repeats", "leftover"),
    [
        (0, 1, "asyncio.get_running_loop().call_later(0.001, time.sleep, 600); block()"),
        (1, 2, "asyncio.get_running_loop().call_later(0.001, time.sleep, 600); block()"),
        (1, 1, "atexit.register(time.sleep, 600)"),
    ],
    ids=["at the end", "between trials", "an exit handler"],
)
def test_what_a_trial_leaves_behind_cannot_hang_the_run(project, monkeypatch, workers, repeats, leftover):
    monkeypatch.setattr(supervised_worker, "SHUTDOWN_TIMEOUT_SECONDS", 0.1)
    monkeypatch.chdir(project.root)
    project.eval(f"""
        import asyncio, atexit, time
        def block(): time.sleep(0.002)

        @tk.eval(repeats={repeats}, timeout=1)
        async def leaves(trial):
            if not trial.repeat:
                {leftover}
    """)
    run = tk.run(workers=workers, concurrency=1)
    assert run.status == "passed"
    assert any("killed" in warning for warning in run.to_dict()["warnings"])


def test_an_assert_in_a_task_that_nothing_awaits_bars_a_pass(project):
    async def verify():
        raise AssertionError

    @tk.eval
    async def forgets():
        asyncio.create_task(verify())  # noqa: RUF006
        await asyncio.sleep(0)

    run = tk.run(forgets)
    assert run.exit_code == 3 and "nothing awaited" in run.reasons[0]
