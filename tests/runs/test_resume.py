"""A run that was killed, or that had errors, carries on."""

from collections import Counter

from support.project import until

HALFWAY = """
import os, time
import app

@tk.eval(cases="cases.jsonl", matrix={"k": [1, 2]})
def demo(id, trial):
    while id >= 5 and not os.path.exists(".go"):
        time.sleep(0.01)
    print(trial.id, file=open(".ran", "a"))
"""


def killed_after(project, trials, *flags, **options):
    run = project.start("run", *flags, **options)
    logs = lambda: project.root.glob(".trialkit/runs/*/events.jsonl")  # noqa: E731
    until(lambda: sum(log.read_text().count('"trial_finished"') for log in logs()) == trials, 200)
    run.kill()
    run.wait()


def test_a_killed_run_is_interrupted_and_resumes_once_nothing_has_changed(project):
    project.write("cases.jsonl", "".join(f'{{"id": {n}}}\n' for n in range(10)))
    project.write("app.py", "")
    project.write("prompt.txt", "Be brief.")
    project.eval(HALFWAY)
    project.commit()
    killed_after(project, 10, "-j", "1", "--label", "try=1")
    (project.root / ".go").touch()
    assert "INTERRUPTED  10 passed, 10 cancelled" in project.cli("show").stdout

    before = {
        name: (project.root / name).read_text() for name in ("demo_eval.py", "app.py", "prompt.txt", "cases.jsonl")
    }
    for name, text in before.items():
        project.write(name, text + '\n{"id": 99}\n')
    project.git("commit", "-m", "longer", "prompt.txt")
    refusal = project.cli("run", "--resume", code=2).stderr
    assert [name for name in before if f'"{name}"' not in refusal] == []
    for name, text in before.items():
        project.write(name, text)
    assert "its repeats" in project.cli("run", "--resume", "--repeats", "2", code=2).stderr
    assert "leave out limit" in project.cli("run", "--resume", "--limit", "2", code=2).stderr

    summary = project.run("--resume", "-j", "4", "--workers", "1")
    assert sorted((project.root / ".ran").read_text().split()) == sorted(trial["id"] for trial in project.trials())
    assert [result["counts"]["passed"] for result in summary["results"]] == [10, 10]
    assert project.cli("runs", "--label", "try=1", "--format", "jsonl").stdout.count("\n") == 1


def test_secrets_in_ids_and_labels_survive_a_resume_and_a_rescore_but_one_in_a_flag_is_refused(project):
    project.env |= {"A_API_KEY": "tok_9f8e7d6c5b4a3210", "B_API_KEY": "tok_0123a4b5c6d7e8f9"}
    project.eval("""
        import os
        KEYS = [os.environ["A_API_KEY"], os.environ["B_API_KEY"]]
        @tk.eval(cases=[{"id": key} for key in KEYS], matrix={"key": KEYS})
        def demo(id, key):
            if "DOWN" in os.environ and id == key: raise OSError("down")
            return id in KEYS and key in KEYS
        demo.score(lambda output: output, name="real")
    """)
    project.run(code=3, env={"DOWN": "1"})
    for done in (project.cli("run", "--resume", "--retry-errors", code=0), project.cli("rescore", code=0)):
        assert "4 passed" in done.stdout
    project.run("--set", "key=tok_9f8e7d6c5b4a3210", code=3, env={"DOWN": "1"})
    assert '"set" held a secret' in project.cli("run", "--resume", "--retry-errors", code=2).stderr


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
    killed_after(project, 4, "-j", "2", env={"HANG": "1"})
    before = project.trials()[:4]
    (result,) = project.run("--resume")["results"]
    assert (result["counts"]["passed"], result["usage"]["calls"]) == (8, 8)
    assert result["usage"]["input_tokens"] > result["usage"]["output_tokens"] > 0
    assert project.trials()[:4] == before
