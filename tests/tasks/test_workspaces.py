"""A task is an instruction plus any folder."""

import json
import re
from pathlib import Path

import pytest
from support.benchmarks import MODEL, bench, greeting, solver
from support.sandboxes import lay_out

from trialkit.errors import UsageError
from trialkit.tasks import attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.inputs import digest_inputs
from trialkit.tasks.plan import plan_task
from trialkit.tasks.workspaces import explain_files_left_out


def test_the_agent_takes_a_sentence_and_a_workspace_and_its_work_can_be_applied(project, provider):
    lay_out(project.root / "app", {"a.txt": "one", ".env": "SECRET=1"})
    provider.answer = solver("cp a.txt b.txt")
    flags = ["--workspace", "app", "--model", MODEL, "--sandbox", "folder", "-y", "--json"]
    result = json.loads(project.cli("agent", "Copy the file", *flags, code=0).stdout)
    assert sorted(path.name for path in Path(result["workspace"]).iterdir()) == ["a.txt", "b.txt"]
    assert not (project.root / "app/b.txt").exists()
    project.cli("agent", "--resume", "--sandbox", "folder", input="/apply\n", code=0)
    assert (project.root / "app/b.txt").read_text() == "one"


def test_bench_takes_a_workspace_and_a_resume_names_the_changed_file(project):
    lay_out(project.root, {"app/a.txt": "one", "check.toml": 'instruction = "Wait."\nverify = "grep one a.txt"'})
    flags = ["check.toml", "--agent", "nop", "--sandbox", "folder", "--no-prove"]
    assert "--workspace ." in project.cli("bench", *flags, "--dry-run", code=0).stderr
    bench(project, *flags, "--workspace", "app", "--fail-under", "1")
    project.write("app/a.txt", "two")
    assert 'changed "app/a.txt"' in project.cli("bench", "--resume", code=2).stderr


def test_a_workspace_never_holds_the_tests_or_the_solution(tmp_path):
    greeting(tmp_path / "task")
    lay_out(tmp_path, {"data.csv": "1", "ignored.log": "", ".gitignore": "*.log"})
    (task,) = find_tasks([tmp_path / "task"], str(tmp_path))
    assert list(task.steps[0].files[0].file_digests) == [".gitignore", "data.csv", "task/instruction.md"]
    assert task.has_tests
    for folder, message in (("task/tests", "among the tests"), ("nowhere", "not a folder")):
        with pytest.raises(UsageError, match=message):
            find_tasks([tmp_path / "task"], str(tmp_path / folder))


def test_only_files_that_no_task_uses_get_a_note(tmp_path):
    lay_out(tmp_path, {"a.md": "Do a.", "b.md": "Do b.", ".hidden": ""})
    assert explain_files_left_out(find_tasks([tmp_path / "a.md", tmp_path / "b.md"])) == []
    assert explain_files_left_out(find_tasks([tmp_path / "a.md"], str(tmp_path))) == []
    (note,) = explain_files_left_out(find_tasks([tmp_path / "a.md"]))
    assert '"b.md"' in note and "--workspace" in note


def test_extensions_take_folders_and_globs_in_name_order(tmp_path):
    files = {"rules/b.md": "B", "rules/a.md": "A", "rules/c/d.md": "D", "rules/.swap": "no", "z.md": "Z", "go.md": "Go"}
    lay_out(tmp_path, files | {"bench.toml": 'instruction = "go.md"\nextensions = ["rules", "*.md"]'})
    (task,) = find_tasks([tmp_path])
    assert task.steps[0].instruction.split() == ["Go", "A", "B", "D", "Z"]
    assert set(digest_inputs(task)) == {"bench.toml", *files} - {"rules/.swap"}
    for entry, message in (("*.txt", "matches no file"), ("../*", "leaves the project")):
        lay_out(tmp_path, {"bench.toml": f'instruction = "Go"\nextensions = ["{entry}"]'})
        with pytest.raises(UsageError, match=message):
            find_tasks([tmp_path])


async def test_a_time_of_0_is_no_limit(tmp_path, monkeypatch):
    lay_out(tmp_path, {"bench.toml": 'instruction = "Go"\n[limits]\ntime = 0\ncommand_time = 0'})
    monkeypatch.setattr(attempt, "_DEFAULT_AGENT_SECONDS", 0.001)
    plan = plan_task(find_tasks([tmp_path])[0], "folder")
    result = await attempt.run_attempt(plan, lambda instruction, sandbox: sandbox.run("sleep 0.1"))
    assert not result.steps[0].timed_out


def test_a_hash_mismatch_names_the_file(project):
    config = 'instruction = "Go"\nworkspace = "app"\nextensions = "rules"\nverify = "true"\n'
    lay_out(project.root, {"app/a.txt": "one", "rules/a.md": "A", "rules/b.md": "B", "bench.toml": config})
    flags = ["bench.toml", "--agent", "nop", "--sandbox", "folder", "--no-prove"]
    bench(project, *flags)
    project.write("bench.toml", f'{config}expected_hash = "{find_tasks([project.root])[0].digest}"')
    lay_out(project.root, {"rules/b.md": "Edited", "app/new.txt": ""})
    assert 'changed "rules/b.md"; added "app/new.txt". Undo' in project.cli("bench", *flags, code=2).stderr


def test_a_comparison_names_a_computed_sandbox_file_that_changed(project):
    project.eval("""
        import os

        files = {"fixed.txt": "same", "seed.txt": lambda case: os.environ["SEED"], "id.txt": lambda case: case["q"]}

        @tk.eval(cases=[{"q": "a"}, {"q": "b"}], sandbox={"files": files})
        async def demo(sandbox):
            tk.check(await sandbox.read("seed.txt"))
    """)
    for seed in "12":
        project.run("--sandbox", "folder", env={"SEED": seed})
    printed = project.cli("compare", "last~1", "last").stdout
    assert re.search(r'What differed.*computed files changed in 2 cases: "seed.txt"\n', printed, re.DOTALL)
