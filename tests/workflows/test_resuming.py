"""A run that was killed, or that had errors, carries on."""

from collections import Counter

import pytest
from support.project import until

HALFWAY = """
import os, time
import app

@tk.eval(cases="cases.jsonl", matrix={"k": [1, 2]})
def demo(id, trial):
    while id >= 5 and not os.path.exists(".go"):
        open(".waiting", "w").close()
        time.sleep(0.01)
    print(trial.id, file=open(".ran", "a"))
"""


def finished(project):
    return [trial for trial in project.trials() if trial["status"] != "cancelled"]


@pytest.fixture
def killed(project):
    project.write("cases.jsonl", "".join(f'{{"id": {n}}}\n' for n in range(10)))
    project.write("app.py", "")
    project.write("prompt.txt", "Be brief.")
    project.eval(HALFWAY)
    project.commit()
    run = project.start("run", "-j", "1", "--label", "try=1")
    until((project.root / ".waiting").exists)
    until(lambda: len(finished(project)) == 10)
    project.while_running = lambda: project.cli("run", "--resume")
    project.kill = lambda: (
        run.kill(),
        (project.root / ".go").touch(),
        until(lambda: "INTERRUPTED" in project.cli("show").stdout),
    )
    return project


def test_after_sigkill_each_trial_runs_exactly_once(killed):
    assert "still going" in killed.while_running().stderr
    killed.kill()
    assert Counter(trial["status"] for trial in killed.trials()) == {"passed": 10, "cancelled": 10}
    summary = killed.run("--resume")
    assert sorted((killed.root / ".ran").read_text().split()) == sorted(trial["id"] for trial in killed.trials())
    assert [result["counts"]["passed"] for result in summary["results"]] == [10, 10]
    assert killed.cli("runs", "--label", "try=1", "--format", "jsonl").stdout.count("\n") == 1


def test_a_resume_after_a_change_is_refused_and_says_what_changed(killed):
    killed.kill()
    for file in ("demo_eval.py", "app.py", "prompt.txt", "cases.jsonl"):
        before = (killed.root / file).read_text()
        killed.write(file, before + '\n{"id": 99}\n')
        assert f'"{file}"' in killed.cli("run", "--resume", code=2).stderr
        killed.write(file, before)
    killed.write("prompt.txt", "Be long.")
    killed.git("commit", "-m", "longer", "prompt.txt")
    assert "prompt.txt" in killed.cli("run", "--resume", code=2).stderr
    killed.write("prompt.txt", "Be brief.")
    assert "its repeats" in killed.cli("run", "--resume", "--repeats", "2", code=2).stderr
    assert "leave out limit" in killed.cli("run", "--resume", "--limit", "2", code=2).stderr
    killed.run("--resume", "-j", "4", "--workers", "1")


def test_without_git_the_cases_and_imported_files_are_still_watched(project):
    project.write("cases.jsonl", '{"id": 1, "q": "a"}')
    project.eval("tk.eval(lambda: 1 / 0, name='demo', cases='cases.jsonl')")
    project.run(code=3)
    project.write("cases.jsonl", '{"id": 1, "q": "b"}')
    assert "its cases" in project.cli("run", "--resume", "--retry-errors", code=2).stderr


def test_errors_are_retried_on_request_from_the_step_that_failed(project):
    project.eval("""
        import os
        @tk.eval(cases=[{"id": "function"}, {"id": "scorer"}, {"id": "fine"}])
        def demo(id):
            print(id, file=open("ran", "a"))
            if id == os.environ.get("DOWN", "").partition(",")[0]: raise OSError("down")
            return id
        @demo.score
        def s(id):
            if id in os.environ.get("DOWN", ""): raise OSError("down")
            return True
    """)
    project.run(code=3, env={"DOWN": "function,scorer"})
    project.run("--resume", code=3)
    project.run("--resume", "--retry-errors")
    assert Counter((project.root / "ran").read_text().split()) == {"function": 2, "scorer": 1, "fine": 1}
    assert project.trials()[0]["tries"] == ["OSError: down"]


def test_a_run_on_the_real_model_survives_being_killed(project, local_model):
    project.env["OPENAI_BASE_URL"] = f"{local_model}/v1"
    project.eval("""
        import asyncio, os
        @tk.eval(cases=[{"id": n} for n in range(8)])
        async def demo(id):
            reply = await tk.model("openai/smollm2-135m").chat(f"Count to {id}.", max_tokens=4)
            if id >= 4 and "HANG" in os.environ:
                await asyncio.sleep(999)
            return reply.text
        demo.score(lambda output: bool(output), name="answered")
    """)
    run = project.start("run", "-j", "2", env={"HANG": "1"})
    before = until(
        lambda: (
            (project.root / ".trialkit/runs").exists()
            and project.cli("show").returncode == 0
            and len(done := finished(project)) == 4
            and done
        ),
        200,
    )
    run.kill()
    run.wait()
    (result,) = project.run("--resume")["results"]
    assert (result["counts"]["passed"], result["usage"]["calls"]) == (8, 8)
    assert result["usage"]["input_tokens"] > result["usage"]["output_tokens"] > 0
    assert project.trials()[:4] == before
