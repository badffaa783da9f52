"""One conformance suite for every executor, and what only worker processes can do."""

import os
import signal
from collections import Counter

import psutil
import pytest
from support.project import until

WRAPPING = """
class Wrapping:
    def __init__(self, stage): self.inner = stage.builtin()
    async def run(self, job): return await self.inner.run(job)
    async def close(self, force): return [*await self.inner.close(force), "wrapped"]
"""


@pytest.fixture(params=["", "workers = 1"], ids=["here", "workers"])
def executor(request, project):
    project.write("trialkit.toml", request.param)


def lines(project, name):
    path = project.root / name
    return path.read_text().splitlines() if path.exists() else []


def ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def statuses(project):
    return {trial["case"]: trial["status"] for trial in project.trials()}


@pytest.mark.usefixtures("executor")
class TestEveryExecutor:
    def test_sync_and_async_trials_run_side_by_side_up_to_the_limit(self, project):
        project.eval("""
            import asyncio, os, pathlib, time
            def arrive(trial):
                pathlib.Path(f"in-{trial.id}").touch()
            def count(): return sum(name.startswith("in-") for name in os.listdir())

            @tk.eval(repeats=2)
            def blocking(trial):
                arrive(trial)
                while count() < 4: time.sleep(0.01)

            @tk.eval(repeats=2)
            async def awaiting(trial):
                arrive(trial)
                while count() < 4: await asyncio.sleep(0.01)
        """)
        project.run("-j", "4", "--timeout", "60")
        for mark in project.root.glob("in-*"):
            mark.unlink()
        project.run("-j", "2", "--timeout", "0.5", code=1)

    def test_each_trial_runs_once_and_keeps_its_own_printing(self, project):
        project.eval("""
            import os
            print("at import")
            @tk.eval(cases=[{"id": n} for n in range(40)], matrix={"k": [1, 2.5]}, repeats=2)
            def demo(id, k, trial):
                print(f"from <{id}>"), os.write(1, b"raw\\n")
                print(trial.id, file=open("ran", "a"))
                return id * k + 10**30
            demo.score(lambda output, id, k: output == id * k + 10**30, name="same")
        """)
        project.run()
        assert sorted(lines(project, "ran")) == sorted(trial["id"] for trial in project.trials())
        assert len(lines(project, "ran")) == 160
        assert {trial["case"] for trial in project.trials("--text", "from <7>")} == {"7"}

    def test_exits_and_stray_cancellations_error_only_their_trial(self, project):
        project.eval("""
            import asyncio, sys
            async def leave(): sys.exit(4)

            @tk.eval(cases=[{"id": id} for id in ("exit", "task", "cancel", "interrupt", "fine")])
            async def awaiting(id):
                if id == "exit": sys.exit(0)
                if id == "task": await asyncio.create_task(leave())
                if id == "cancel": raise asyncio.CancelledError
                if id == "interrupt": raise KeyboardInterrupt

            @tk.eval(cases=[{"id": "sync exit"}, {"id": "stop"}])
            def blocking(id): sys.exit(0) if id == "sync exit" else next(iter([]))
        """)
        project.run(code=3)
        assert Counter(statuses(project).values()) == {"errored": 6, "passed": 1}

    @pytest.mark.parametrize(
        ("kind", "hang"),
        [
            ("def", "time.sleep(999)"),
            ("async def", "await asyncio.sleep(999)"),
            ("async def", "await asyncio.to_thread(time.sleep, 999)"),
            ("async def", "time.sleep(999)"),
            ("async def", "time.sleep(1.2)"),
        ],
    )
    def test_a_trial_that_overstays_fails_alone_and_the_process_ends(self, project, kind, hang):
        project.eval(f"""
            import asyncio, time
            @tk.eval(cases=[{{"id": n}} for n in range(6)], timeout=1)
            {kind} demo(id):
                if id == 1: {hang}
        """)
        project.run("-j", "2", code=1)
        assert statuses(project) == {str(n): "failed" if n == 1 else "passed" for n in range(6)}
        assert "timed out" in project.trials("--case", "1")[0]["reason"]

    def test_async_trials_that_block_do_not_time_each_other_out(self, project):
        project.eval("""
            import asyncio, time
            @tk.eval(repeats=8, timeout=1)
            async def demo():
                await asyncio.sleep(0.01)
                time.sleep(0.3)
                await asyncio.sleep(0.01)
        """)
        project.run()

    def test_a_scorer_that_hangs_is_an_error_and_the_output_is_kept(self, project):
        project.eval("""
            import time
            @tk.eval()
            def demo(): return "kept"
            @demo.score(timeout=0.2)
            def slow(): time.sleep(999)
        """)
        project.run(code=3)
        assert [(trial["output"], trial["error_source"]) for trial in project.trials()] == [("kept", "scorer")]

    def test_the_first_interrupt_lets_trials_end(self, project):
        project.eval("""
            import os, time
            @tk.eval(repeats=3)
            def demo():
                open("began", "w").close()
                while not os.path.exists("go"): time.sleep(0.01)
        """)
        run = project.start("run", "-j", "1")
        until((project.root / "began").exists)
        run.send_signal(signal.SIGINT)
        assert "Ctrl+C again" in run.stderr.readline()
        (project.root / "go").touch()
        assert run.wait(60) == 130
        assert [trial["status"] for trial in project.trials()] == ["passed", "cancelled", "cancelled"]
        project.run("--resume")

    @pytest.mark.parametrize("kind", ["def", "async def"])
    def test_the_second_interrupt_stops_a_blocking_call(self, project, kind):
        project.eval(f"""
            import os, time
            @tk.eval(repeats=3)
            {kind} demo():
                print(os.getpid(), file=open("began", "a"))
                time.sleep(999)
        """)
        run = project.start("run", "-j", "1", "--json")
        pid = until(lambda: lines(project, "began"))[0]
        run.send_signal(signal.SIGINT)
        run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert '"status": "interrupted"' in run.communicate(timeout=30)[0]
        assert run.returncode == 130
        until(lambda: ended(pid))

    def test_the_same_error_twenty_times_stops_the_run_and_is_shown_once(self, project):
        project.eval("tk.eval(lambda: {}['OPENAI_KEY'], name='demo', repeats=500)")
        shown = project.cli("run", "-j", "4", code=3).stdout
        assert shown.count("OPENAI_KEY") == 1
        assert 20 <= Counter(trial["status"] for trial in project.trials())["errored"] < 100


def test_an_executor_can_be_replaced(project):
    project.write("executors.py", WRAPPING)
    project.write("trialkit.toml", 'executor = "executors.py:Wrapping"')
    project.eval("tk.eval(lambda: None, name='demo')")
    assert project.run()["warnings"] == ["wrapped"]


def test_an_abandoned_threads_later_writes_are_refused(project):
    project.eval("""
        import threading
        released, wrote = threading.Event(), threading.Event()
        @tk.eval(timeout=0.2)
        def late():
            released.wait()
            tk.metric("late", 1), tk.check(False), wrote.set()
        @tk.eval()
        def next_one():
            released.set(), wrote.wait()
    """)
    project.run("-j", "1", code=1)
    assert [(trial["status"], trial["metrics"]) for trial in project.trials()] == [("failed", {}), ("passed", {})]


def test_a_crashed_workers_trials_run_again_and_a_killer_is_errored(project):
    project.eval("""
        import os, signal, time
        @tk.eval(cases=[{"id": id} for id in ("a", "always", "b", "once", "c", "d")])
        def demo(id):
            time.sleep(0.05)
            if id == "once" and not os.path.exists("crashed"):
                open("crashed", "w").close()
                os._exit(1)
            if id == "always": os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.run("--workers", "2", code=3)
    assert statuses(project) == dict.fromkeys(["a", "b", "once", "c", "d"], "passed") | {"always": "errored"}
    assert "signal 9" in project.trials("--case", "always")[0]["error"]


@pytest.mark.parametrize("hang", ["time.sleep(999)", "re.match('(a+)+$', 'a' * 99 + 'b')"])
def test_a_worker_kills_a_hung_trial_and_its_children_while_the_run_goes_on(project, hang):
    project.eval(f"""
        import os, psutil, re, subprocess, time
        @tk.eval(timeout=1)
        def hangs():
            print(os.getpid(), subprocess.Popen(["sleep", "999"]).pid, file=open("pids", "w"))
            {hang}
        @tk.eval(timeout=30)
        def sees_it_end():
            pids = [int(pid) for pid in open("pids").read().split()]
            while any(p.pid in pids and p.info["status"] != "zombie" for p in psutil.process_iter(["status"])):
                time.sleep(0.05)
    """)
    project.run("--workers", "1", "-j", "1", code=1)
    assert [trial["status"] for trial in project.trials()] == ["failed", "passed"]


def test_workers_do_not_outlive_a_killed_run(project):
    project.eval("""
        import os, time
        @tk.eval(repeats=2)
        def demo():
            print(os.getpid(), file=open("pids", "a"))
            time.sleep(999)
    """)
    run = project.start("run", "--workers", "2")
    until(lambda: len(set(lines(project, "pids"))) == 2)
    os.kill(run.pid, signal.SIGKILL)
    until(lambda: all(map(ended, lines(project, "pids"))))


def test_a_worker_that_cannot_load_the_evals_stops_the_run(project):
    project.eval("""
        import os
        if os.path.exists("imported"): raise OSError("the port is taken")
        open("imported", "w").close()
        tk.eval(lambda: None, name="demo")
    """)
    assert "the port is taken" in project.cli("run", "--workers", "1", code=3).stdout


def test_pdb_opens_where_the_eval_raised(project):
    project.eval("""
        @tk.eval()
        def demo():
            secret = 6 * 7
            raise ValueError
    """)
    assert "(Pdb) 42" in project.cli("run", "--pdb", input="p secret\nc\n", code=3).stderr
