"""One conformance suite for every executor, and what only worker processes can do."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support.project import until
from support.ray_fixtures import cluster, on_ray  # noqa: F401

WRAPPING = """
class Wrapping:
    def __init__(self, stage): self.inner = stage.builtin()
    async def run(self, job): return await self.inner.run(job)
    async def close(self, force): return [*await self.inner.close(force), "wrapped"]
"""


BOARD = "import asyncio, os, pathlib, time\nBOARD = pathlib.Path(os.environ['BOARD'])\n"


@pytest.fixture
def board(project, tmp_path):
    """A folder that the test and its trials both see. They get it with `from board import *`."""
    project.write("board.py", BOARD)
    return Path(project.env.setdefault("BOARD", str(tmp_path)))


def executors(*names):
    marked = [pytest.param(name, marks=[on_ray] * (name == "ray")) for name in names]
    return pytest.mark.parametrize("executor", marked, indirect=True)


@pytest.fixture
def executor(request, project):
    """One worker, so that trials share a process unless a test asks for more."""
    address = request.getfixturevalue("cluster").address if request.param == "ray" else "off"
    project.write("trialkit.toml", f'workers = {int(request.param != "here")}\nray = "{address}"')


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@executors("here", "workers", "ray")
@pytest.mark.usefixtures("executor")
class TestEveryExecutor:
    def test_sync_and_async_trials_run_side_by_side_up_to_the_limit(self, project):
        project.eval("""
            import asyncio, time
            arrived, inside, crowds = [], set(), []
            def arrive(trial):
                arrived.append(trial.id), inside.add(trial.id), crowds.append(len(inside))
            def leave(trial):
                inside.remove(trial.id), tk.check(True)
                return max(crowds)

            @tk.eval(repeats=2)
            def blocking(trial):
                arrive(trial)
                while len(arrived) < 4: time.sleep(0.01)
                time.sleep(0.1)
                return leave(trial)

            @tk.eval(repeats=6)
            async def awaiting(trial):
                arrive(trial)
                while len(arrived) < 4: await asyncio.sleep(0.01)
                await asyncio.sleep(0.1)
                return leave(trial)
        """)
        project.run("-j", "4", "--timeout", "60")
        assert {trial["output"] for trial in project.trials()} == {4}

    def test_each_trial_runs_once_and_keeps_its_own_printing(self, project, board):
        project.eval("""
            from board import *
            print("at import")
            @tk.eval(cases=[{"id": n} for n in range(40)], matrix={"k": [1, 2.5]}, repeats=2)
            def demo(id, k, trial):
                print(f"from <{id}>"), os.write(1, b"raw\\n")
                print(trial.id, file=open(BOARD / "ran", "a"))
                return id * k + 10**30
            demo.score(lambda output, id, k: output == id * k + 10**30, name="same")
        """)
        done = project.cli("run", "--json", code=0)
        assert (json.loads(done.stdout)["status"], done.stderr.count("raw")) == ("passed", 160)
        assert sorted(lines(board / "ran")) == sorted(trial["id"] for trial in project.trials())
        assert len(lines(board / "ran")) == 160
        assert {trial["case"] for trial in project.trials("--text", "from <7>")} == {"7"}

    def test_exits_stray_cancellations_and_a_hung_scorer_error_only_their_trial(self, project):
        project.eval("""
            import asyncio, sys, time
            async def leave(): sys.exit(4)

            @tk.eval(cases=[{"id": id} for id in ("exit", "task", "cancel", "interrupt", "fine")])
            async def awaiting(id):
                if id == "exit": sys.exit(0)
                if id == "task": await asyncio.create_task(leave())
                if id == "cancel": raise asyncio.CancelledError
                if id == "interrupt": raise KeyboardInterrupt

            @tk.eval(cases=[{"id": "sync exit"}, {"id": "stop"}])
            def blocking(id): sys.exit(0) if id == "sync exit" else next(iter([]))

            @tk.eval(cases=[{"id": "scored"}])
            def scored(): return "kept"
            @scored.score(timeout=0.2)
            def slow(): time.sleep(999)
        """)
        project.run(code=3)
        trials = project.trials()
        assert Counter(trial["status"] for trial in trials) == {"errored": 7, "passed": 1}
        assert [(each["output"], each["error_source"]) for each in trials if each["case"] == "scored"] == [
            ("kept", "scorer")
        ]

    def test_a_trial_that_overstays_fails_alone_and_the_process_ends(self, project):
        project.eval("""
            import asyncio, time
            @tk.eval(cases=[{"id": "sleeps"}, {"id": "fine 1"}], timeout=1)
            def blocking(id):
                if id == "sleeps": time.sleep(999)

            @tk.eval(cases=[{"id": id} for id in ("awaits", "in a thread", "fine 2", "blocks long")], timeout=1)
            async def awaiting(id):
                if id == "awaits": await asyncio.sleep(999)
                if id == "in a thread": await asyncio.to_thread(time.sleep, 999)
                if id == "blocks long": time.sleep(1.2)
        """)
        project.run(code=1)
        self.all_time_out_but_the_fine(project, 6)

    def test_a_trial_that_blocks_the_loop_for_ever_fails_alone(self, project):
        project.eval("""
            import time
            @tk.eval(cases=[{"id": id} for id in ("fine 1", "blocks", "fine 2", "fine 3")], timeout=0.5)
            async def demo(id):
                if id == "blocks": time.sleep(999)
        """)
        project.run("-j", "2", code=1)
        self.all_time_out_but_the_fine(project, 4)

    def all_time_out_but_the_fine(self, project, count):
        trials = project.trials()
        assert len(trials) == count
        for trial in trials:
            assert trial["status"] == ("passed" if trial["case"].startswith("fine") else "failed")
            assert trial["status"] == "passed" or "timed out" in trial["reason"]

    def test_async_trials_that_block_do_not_time_each_other_out(self, project):
        project.eval("""
            import asyncio, time
            @tk.eval(repeats=8, timeout=1)
            async def demo():
                await asyncio.sleep(0.01)
                time.sleep(0.2)
                await asyncio.sleep(0.01)
        """)
        project.run()

    def test_the_first_interrupt_lets_trials_end(self, project, board):
        project.eval("""
            from board import *
            @tk.eval(repeats=3)
            def demo():
                (BOARD / "began").touch()
                while not (BOARD / "go").exists(): time.sleep(0.01)
        """)
        run = project.start("run", "-j", "1", process_group=0)
        until((board / "began").exists)
        os.killpg(run.pid, signal.SIGINT)  # As a terminal sends it.
        assert "Ctrl+C again" in run.stderr.readline()
        (board / "go").touch()
        assert run.wait(60) == 130
        assert [trial["status"] for trial in project.trials()] == ["passed", "cancelled", "cancelled"]
        project.run("--resume")

    def test_the_second_interrupt_stops_calls_that_block_a_thread_and_the_loop(self, project, board):
        project.eval("""
            from board import *
            @tk.eval()
            def blocking():
                (BOARD / "first").touch()
                time.sleep(999)
            @tk.eval(repeats=3)
            async def awaiting():
                while not (BOARD / "first").exists(): await asyncio.sleep(0.01)
                print(os.getpid(), file=open(BOARD / "began", "a"))
                time.sleep(999)
        """)
        run = project.start("run", "-j", "2", "--json")
        pid = until(lambda: lines(board / "began"))[0]
        run.send_signal(signal.SIGINT)
        run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert json.loads(run.communicate(timeout=60)[0])["status"] == "interrupted"
        assert run.returncode == 130
        until(lambda: ended(pid))

    def test_the_same_error_twenty_times_stops_the_run_and_is_shown_once(self, project):
        project.eval("tk.eval(lambda: {}['OPENAI_KEY'], name='demo', repeats=500)")
        shown = project.cli("run", "-j", "4", code=3).stdout
        assert shown.count("OPENAI_KEY") == 1
        assert 20 <= Counter(trial["status"] for trial in project.trials())["errored"] < 500

    def test_gsm8k_gives_the_published_counts(self, project, shared):
        project.eval(f"""
            SYSTEMS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]

            @tk.eval(cases="{shared}/data/gsm8k/example_model_solutions.jsonl", matrix={{"system": SYSTEMS}})
            def gsm8k(case, system):
                return case[system]["solution"]

            @gsm8k.score
            def correct(output, ground_truth):
                return tk.scorers.number(output, ground_truth)
        """)
        spread = [] if "workers = 0" in (project.root / "trialkit.toml").read_text() else ["--workers", "2"]
        results = project.run("-j", "128", *spread, code=1)["results"]
        assert [result["counts"]["passed"] for result in results] == [286, 515, 458, 742]


@executors("workers", "ray")
@pytest.mark.usefixtures("executor")
class TestExecutorsWithProcesses:
    def test_a_crashed_workers_trials_run_again_and_a_killer_is_errored(self, project, board):
        project.eval("""
            from board import *
            @tk.eval(cases=[{"id": id} for id in ("a", "always", "b", "once", "c", "d")])
            def demo(id):
                time.sleep(0.05)
                if id == "once" and not (BOARD / "crashed").exists():
                    (BOARD / "crashed").touch()
                    os._exit(1)
                if id == "always": os.kill(os.getpid(), 9)
        """)
        project.run("--workers", "2", code=3)
        trials = {trial["case"]: trial for trial in project.trials()}
        assert "signal 9" in trials.pop("always")["error"]
        assert [trial["status"] for trial in trials.values()] == ["passed"] * 5

    def test_a_hung_trial_and_its_children_are_killed_while_the_run_goes_on(self, project, board):
        project.eval("""
            from board import *
            import psutil, re, subprocess
            @tk.eval(cases=[{"id": "sleeps"}, {"id": "holds the interpreter"}], timeout=0.5)
            def hangs(id):
                print(os.getpid(), subprocess.Popen(["sleep", "999"]).pid, file=open(BOARD / "pids", "a"))
                time.sleep(999) if id == "sleeps" else re.match("(a+)+$", "a" * 99 + "b")
            @tk.eval(timeout=30)
            def sees_them_end():
                pids = [int(pid) for pid in (BOARD / "pids").read_text().split()]
                while any(p.pid in pids and p.info["status"] != "zombie" for p in psutil.process_iter(["status"])):
                    time.sleep(0.05)
        """)
        project.run("-j", "1", code=1)
        assert [trial["status"] for trial in project.trials()] == ["failed", "failed", "passed"]

    def test_workers_and_their_children_do_not_outlive_a_killed_run(self, project, board):
        project.eval("""
            from board import *
            import re, subprocess
            @tk.eval(repeats=2)
            def demo(trial):
                print(os.getpid(), subprocess.Popen(["sleep", "999"]).pid, os.getcwd(), file=open(BOARD / "pids", "a"))
                time.sleep(999) if trial.repeat else re.match("(a+)+$", "a" * 99 + "b")
        """)
        run = project.start("run", "--workers", "2")
        until(lambda: len(lines(board / "pids")) == 2)
        started = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        run.kill()
        for *pids, folder in map(str.split, lines(board / "pids")):
            until(lambda pids=pids: all(map(ended, [*pids, *started])))
            until(lambda folder=folder: folder == str(project.root) or not Path(folder).exists())

    def test_a_worker_that_cannot_load_the_evals_stops_the_run(self, project, board):
        project.eval("""
            from board import *
            if (BOARD / "imported").exists(): raise OSError("the port is taken")
            (BOARD / "imported").touch()
            tk.eval(lambda: None, name="demo")
        """)
        assert "the port is taken" in project.cli("run", code=3).stdout


def test_a_replacement_executor_cannot_drop_a_failure_outside_the_trials(project):
    project.write(
        "executors.py", WRAPPING.replace("*await self.inner.close(force)", "str(await self.inner.close(force))")
    )
    project.write("trialkit.toml", 'executor = "executors.py:Wrapping"')
    project.eval("""
        @tk.fixture(scope="run")
        def server():
            yield
            raise OSError("still running")

        @tk.eval
        def passes(server):
            assert True
    """)
    project.run(code=3)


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


def test_pdb_opens_where_the_eval_raised(project):
    project.eval("""
        @tk.eval()
        def demo():
            secret = 6 * 7
            raise ValueError
    """)
    assert "(Pdb) 42" in project.cli("run", "--pdb", input="p secret\nc\n", code=3).stderr


def test_a_dead_workers_children_end_with_a_runner_that_had_no_time_to_notice(project):
    project.eval("""
        import os, subprocess, time
        @tk.eval
        def starts():
            print(os.getpid(), subprocess.Popen(["sleep", "120"]).pid, file=open("pids", "w"), flush=True)
            time.sleep(120)
    """)
    runner = project.start("run", "--workers", 1)
    worker, child = until(lambda: lines(project.root / "pids"))[0].split()
    runner.send_signal(signal.SIGSTOP)
    os.kill(int(worker), signal.SIGKILL)
    until(lambda: ended(worker))
    runner.kill()
    assert until(lambda: ended(child))
