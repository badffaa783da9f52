import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.in_process import printed, query
from support.project import until

import trialkit as tk

MATH = """
@tk.eval(cases=[{"id": f"c{n}", "n": n} for n in range(4)], matrix={"model": ["good", "bad"]}, tags=["smoke", "skip"])
def double(n, model):
    import app
    return app.double(n) + (model == "bad" and n == 2)

@double.score
def correct(output, n):
    return tk.Score(output == 2 * n, f"gave {output} \\x1b[31m")

@tk.eval(tags=["slow"], suite="nightly")
def plain():
    import warnings
    warnings.warn("no error, whatever pytest's filters say")
"""


def start(project, *args, autoload=False, **env):
    """Without the other plugins of this environment, which are slow to load."""
    alone = {} if autoload else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "trialkit.pytest_plugin"}
    command = [sys.executable, "-P", "-m", "pytest", "-rA", "--strict-markers", "--basetemp=../temp", *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    project.started.append(
        subprocess.Popen(command, cwd=project.root, env=os.environ | alone | env, text=True, **pipes)
    )
    return project.started[-1]


def run_pytest(project, *args, code, **options):
    process = start(project, *args, **options)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == code, output
    return output


def outcomes(output):
    return {name: word for word, name in re.findall(r"^(PASSED|FAILED) \S+?::(\S+)", output, re.MULTILINE)}


def runs(project):
    return query(project, "runs", "--format", "json")


@pytest.fixture
def math(project):
    project.eval(MATH, "evals/math_eval.py")
    project.write("evals/app.py", "def double(n): return 2 * n")
    project.write("test_unit.py", "def test_unit(): pass")
    return project


ALL = {"double[model=good]": "PASSED", "double[model=bad]": "FAILED", "plain": "PASSED", "test_unit": "PASSED"}


def test_evals_are_tests_of_one_stored_run(math):
    output = run_pytest(math, "--junitxml=out.xml", "-W", "error", code=1)
    assert outcomes(output) == ALL
    (run,) = runs(math)
    assert (run["status"], run["trials"]) == ("failed", 9)
    assert "double (model=bad): the pass rate is 75%, under 100%" in output
    assert "pass rate 75.0% (95% interval 30.1% to 95.4%)" in output
    assert "case c2  gave 5 \\x1b[31m" in output
    assert "\x1b" not in output
    advice = re.search(r"To read a trial: trialkit (.*)", output)[1]
    assert "gave 5" in printed(math, *advice.split())
    assert ElementTree.parse(math.root / "out.xml").find("testsuite").get("failures") == "1"
    assert outcomes(run_pytest(math, "--last-failed", code=1)) == {"double[model=bad]": "FAILED"}


@pytest.mark.parametrize(
    ("args", "names", "trials"),
    [
        (["evals/math_eval.py::double[model=good]"], ["double[model=good]"], 4),
        (["-m", "smoke", "-k", "not bad"], ["double[model=good]"], 4),
        (["-k", "nightly"], ["plain"], 1),
        (["-m", "not trialkit"], ["test_unit"], 0),
    ],
)
def test_only_what_is_selected_runs(math, args, names, trials):
    assert list(outcomes(run_pytest(math, *args, code=0))) == names
    assert sum(run["trials"] for run in runs(math)) == trials


def test_listing_and_skipping_run_nothing(math):
    assert "evals/math_eval.py::double[model=bad]" in run_pytest(math, "--collect-only", "-q", code=0)
    math.write("conftest.py", "def pytest_itemcollected(item): item.add_marker('skip')")
    assert "4 skipped" in run_pytest(math, code=0)
    assert not (math.root / ".trialkit").exists()


def test_workers_of_xdist_share_one_run(math):
    assert outcomes(run_pytest(math, "-p", "xdist", "-n", "2", code=1)) == ALL
    assert [run["trials"] for run in runs(math)] == [9]


def test_a_worker_that_dies_in_the_run_is_no_pass(project):
    project.eval("import os\n@tk.eval(matrix={'n': [1, 2, 3]})\ndef dies(n): os._exit(0)")
    process = start(project, "-p", "xdist", "-n", "2")
    output = process.communicate(timeout=200)[0]
    assert process.returncode
    assert "PASSED" not in output
    assert [run["status"] for run in runs(project)] == ["interrupted"]


ERRORS = """
@tk.eval(cases=[{"n": n} for n in range(10)], fail_under=0.5)
def shaky(n):
    assert 1 / n

@tk.eval
def fine(): pass
"""


@pytest.mark.parametrize(
    ("source", "env", "code", "failed", "says"),
    [
        (ERRORS, {}, 3, ["shaky"], "in the whole run, 1 trial errored, which is over --max-errors 2%"),
        (ERRORS, {"TRIALKIT_MAX_ERRORS": "1"}, 0, [], "9 passed, 1 errored"),
        ("@tk.eval\ndef unscored(): return 1", {}, 3, ["unscored"], "1 unscored"),
        ("@tk.eval(skip='later')\ndef idle(): pass", {}, 3, ["idle"], "every trial was skipped"),
        ("@tk.eval(skip='later')\ndef idle(): pass\n@tk.eval\ndef fine(): pass", {}, 0, [], "demo_eval.py: later"),
        ("@tk.eval(cases='gone.csv')\ndef lost(): pass", {}, 2, ["lost"], "gone.csv: no such file"),
        ("@tk.eval\ndef summed(): pass\n@summed.aggregate\ndef f(trials): 1 / 0", {}, 3, ["summed"], "ZeroDivision"),
    ],
    ids=["max errors", "errors allowed", "unscored", "all skipped", "one skipped", "no dataset", "aggregate"],
)
def test_the_verdict_is_that_of_run(project, source, env, code, failed, says):
    project.eval(source)
    output = run_pytest(project, code=min(code, 1), **env)
    assert (tk.load_run(project.root).exit_code if runs(project) else 2) == code
    assert [name for name, word in outcomes(output).items() if word == "FAILED"] == failed
    assert says in output


def test_a_file_that_does_not_import_is_a_collection_error(math):
    math.eval("import missing_module", "broken_eval.py")
    output = run_pytest(math, code=2, TRIALKIT_SKIP_BROKEN="true")
    assert "ERROR collecting broken_eval.py" in output
    assert "No module named 'missing_module'" in output
    assert runs(math) == []


def test_trials_overlap_across_evals_and_no_fixture_reaches_them(project):
    project.write("trialkit.toml", 'include = ["checks/*.py"]\ntimeout = 30\n[env]\nWHO = "config"')
    source = """
        import asyncio, os
        both = asyncio.Barrier(2)
        for name in "ab":
            @tk.eval(name=name)
            async def meet():
                await both.wait()
                assert os.environ["WHO"] == "config" and "PATCHED" not in os.environ
    """
    project.eval(source, "checks/meet.py")
    test = """
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def patch(): os.environ["PATCHED"] = "1"
        def test_first(): assert "WHO" not in os.environ
    """
    project.write("test_first.py", test)
    assert list(outcomes(run_pytest(project, "test_first.py", "checks", code=0))) == ["test_first", "a", "b"]


def test_a_file_of_tests_and_evals_is_imported_once(project):
    source = "open('imports', 'a').write('x')\ndef test_it(): pass\n@tk.eval\ndef mine(): assert 0"
    project.eval(source, "test_both_eval.py")
    project.eval("open('imports', 'a').write('y')\n@tk.eval\ndef named(): pass", "named_eval.py")
    output = run_pytest(project, "test_both_eval.py", "named_eval.py", code=1)
    assert outcomes(output) == {"test_it": "PASSED", "mine": "FAILED", "named": "PASSED"}
    assert (project.root / "imports").read_text() == "xy"


def test_one_of_several_projects_must_be_named(project):
    project.write("trialkit.toml", '[projects.a]\ninclude = ["a/*.py"]\n[projects.b]\ninclude = ["b/*.py"]')
    for name in "ab":
        project.eval(f"@tk.eval\ndef of_{name}(): pass", f"{name}/{name}_eval.py")
    assert "Name one with --trialkit-project" in run_pytest(project, code=2)
    assert outcomes(run_pytest(project, "--trialkit-project=b", code=0)) == {"of_b": "PASSED"}


def test_an_interrupt_stops_pytest_and_the_run_can_be_resumed(project):
    source = """
        import pathlib, time
        @tk.eval(cases=[{"n": n} for n in range(200)])
        def slow(n):
            pathlib.Path("began").touch()
            time.sleep(0 if pathlib.Path("hurry").exists() else 0.5)
    """
    project.eval(source)
    process = start(project, TRIALKIT_CONCURRENCY="1")
    until((project.root / "began").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(100) == pytest.ExitCode.INTERRUPTED
    project.write("hurry", "")
    assert project.run("--resume")["results"][0]["counts"]["passed"] == 200


def test_the_installed_plugin_leaves_other_projects_alone(project):
    project.write("model_eval.py", "raise SystemExit('not ours')")
    test = """
        import sys
        def test_little_is_loaded():
            assert {name for name in sys.modules if "trialkit" in name} == {"trialkit", "trialkit.pytest_plugin"}
    """
    project.write("test_unit.py", test)
    output = run_pytest(project, "-p", "trialkit", code=0, autoload=True, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "= trialkit =" not in output
    assert not (project.root / ".trialkit").exists()
