"""Sandboxes as an eval's author meets them."""

from support.sandboxes import LONGER, sleeper


def test_the_function_and_its_scorer_share_a_sandbox_that_is_the_trials_own(project):
    project.eval("""
        from pathlib import Path
        FILES = {"n": lambda case: str(case["n"]), "fixed": Path("fixed.txt").absolute()}

        @tk.eval(cases=[{"n": 1}, {"n": 2}], repeats=2, sandbox={"files": FILES})
        def doubling(n, sandbox):
            return tk.wait(sandbox.run("echo $(( $(cat n) * 2 )) >> out")).exit_code

        @doubling.score
        async def right(n, sandbox):
            return await sandbox.read("out") == f"{n * 2}\\n"
    """)
    project.write("fixed.txt", "old")
    assert project.run()["results"][0]["counts"]["passed"] == 4
    project.write("fixed.txt", "new")
    assert project.run("--sandbox", "folder", "--workers", "1")["results"][0]["counts"]["passed"] == 4
    assert "the sandbox's files" in project.cli("compare", "last~1", "last").stdout


def test_a_trial_that_times_out_leaves_nothing_running_and_its_workspace_is_kept(project):
    command, runs = sleeper()
    project.eval(f"""
        @tk.eval(sandbox=True)
        async def stuck(sandbox):
            await sandbox.write("left.txt", "behind")
            await sandbox.run("setsid {command} & sleep 99")
    """)
    for seconds in LONGER[1:]:
        project.run("--keep-sandboxes", "failed", "--timeout", seconds, code=1)
        if kept := [path.read_text() for path in project.root.glob(".trialkit/runs/*/sandboxes/*/left.txt")]:
            break
    assert kept == ["behind"]
    assert not runs()


def test_a_sandbox_that_cannot_be_had_stops_the_run_before_it_starts(project):
    project.eval("""
        @tk.eval(sandbox="docker")
        async def boxed(sandbox):
            pass
    """)
    assert "docker: no daemon" in project.cli("run", code=2).stderr


def test_a_sandbox_that_fails_gives_no_verdict(project):
    project.eval("""
        @tk.eval(sandbox={"binds": {"/data": "nowhere"}})
        async def boxed(sandbox):
            pass
    """)
    project.run(code=3)
    assert "sandbox" in str(project.trials()[0]["error"])
