"""`tk.run` and `tk.load_run`."""

import os
import subprocess
import sys

import pytest

import trialkit as tk


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


async def test_an_eval_runs_from_python_inside_a_running_loop_and_leaves_no_trace(project):
    project.write(".env", "FROM_DOTENV=1")

    @tk.fixture
    def factor():
        return 2

    @tk.eval(cases=({"n": n, "twice": n * n} for n in range(4)), matrix={"k": [0, 1]})
    async def double(n, factor, k):
        return n * factor * int(os.environ["FROM_DOTENV"]) + k

    @double.score
    def right(output, twice):
        return output == twice

    before = (sys.stdout, sys.path[:], dict(os.environ))
    run = tk.run(double, set={"k": [0]}, repeats=2, labels={"by": "me"})
    assert (sys.stdout, sys.path, dict(os.environ)) == before
    assert (bool(run), run.status, run.exit_code, run.results[0].pass_rate.mean) == (False, "failed", 1, 0.5)
    assert [trial["output"] for trial in run.trials(status="failed")] == [2, 2, 6, 6]
    assert tk.load_run().to_dict() == run.to_dict()
    assert tk.load_run(run.id[:5]).labels == {"by": "me"}
    assert tk.run(double, fail_under=0.0)


def test_paths_and_wrong_requests(project):
    project.eval("tk.eval(lambda: None, name='demo')")
    assert tk.run(project.root / "demo_eval.py", workers=1).status == "passed"
    with pytest.raises(tk.UsageError, match='Did you mean "repeats"'):
        tk.run(repeat=2)
    with pytest.raises(tk.UsageError, match="no run"):
        tk.load_run("last~5")


def test_importing_is_light_and_product_calls_do_nothing_outside_a_trial():
    program = """
import sys, trialkit as tk
assert [name for name in sys.modules if name.startswith("trialkit")] == ["trialkit"]
with tk.span("step"): tk.record("a", 1), tk.metric("m", 1), tk.check(False), tk.require(False), tk.log("x")
assert not {"numpy", "aiohttp", "sqlite3", "rich"} & set(sys.modules)
assert all(getattr(tk, name) for name in tk.__all__)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
