import re
import shutil
from pathlib import Path

import msgspec
import pytest
from support.sandboxes import lay_out

from trialkit.errors import UsageError
from trialkit.sandbox.confined import read_folder, write_folder
from trialkit.sandbox.tree import Snapshot
from trialkit.tasks.discovery import find_tasks, required_files
from trialkit.tasks.files import read_source_folder
from trialkit.tasks.plan import plan_task
from trialkit.tasks.task import Limits, Task

HARBOR = {"instruction.md": "Do it.", "task.toml": "", "tests/test.sh": "true"}


def read(folder, files):
    [task] = find_tasks([lay_out(folder, files)])
    return task


@pytest.mark.parametrize(
    "text", ["Write hello to /app/out.txt", "Fix src/a.py and README.md", "写一首诗", "word " * 999]
)
def test_a_sentence_is_a_task(text):
    [task] = find_tasks([text])
    assert (task.kind, task.steps[0].instruction, task.has_tests) == ("sentence", text.strip(), False)


@pytest.mark.parametrize("text", ["taks/", "task.md", "./my tasks/a.md", "tasks/new one/", ""])
def test_a_mistyped_path_is_not_a_sentence(text):
    with pytest.raises(UsageError, match="there is no task at"):
        find_tasks([text])


def test_a_file_loses_its_canary_and_how_it_was_saved(tmp_path):
    saved = b"\xef\xbb\xbf<!-- a CANARY 1 -->\r\n# canary 2\r\n\r\nFeed the\r\n# canary\r\n"
    lay_out(tmp_path, {"a.md": saved, "wide.md": "Do it.".encode("utf-16"), "empty.md": "\n"})
    assert find_tasks([tmp_path / "a.md"])[0].steps[0].instruction == "Feed the\n# canary"
    for name, message in [("wide.md", "save it as UTF-8"), ("empty.md", "is empty")]:
        with pytest.raises(UsageError, match=message):
            find_tasks([tmp_path / name])


@pytest.mark.parametrize("name", ["instruction.md", "INSTRUCTION.md", "task.md", "README.md"])
def test_a_folder_is_the_workspace(tmp_path, name):
    task = read(tmp_path, {name: "Do it.", "tests/test_a.py": "", "docs/README.md": "", ".git/HEAD": "", ".env": ""})
    assert set(read_source_folder(task.steps[0].files[0])) == {
        name,
        "tests",
        "tests/test_a.py",
        "docs",
        "docs/README.md",
    }
    assert (task.kind, task.steps[0].instruction, task.has_tests) == ("folder", "Do it.", False)


def test_a_folder_of_tasks(tmp_path):
    lay_out(tmp_path, {"README.md": "Tasks.", "a/task.md": "A", "set/b/instruction.md": "B", "c/README.md": "C"})
    assert [task.id for task in find_tasks([tmp_path, tmp_path / "a"])] == ["a", "c", "b"]
    with pytest.raises(UsageError, match='both the task "a"'):
        find_tasks([lay_out(tmp_path, {"set/a/task.md": "Again"})])
    with pytest.raises(UsageError, match="holds no task"):
        find_tasks([lay_out(tmp_path / "none", {"x": ""})])


def test_the_digest_follows_the_content_and_not_the_place(tmp_path):
    task = read(tmp_path / "a", HARBOR | {"environment/Dockerfile": "FROM x"})
    assert msgspec.json.decode(msgspec.json.encode(task), type=Task) == task
    edits = [{}, {"README.md": "notes"}, {"instruction.md": "More."}, {"tests/data": ""}]
    edits += [{"environment/Dockerfile": "FROM y"}, {"task.toml": "agent.timeout_sec = 1"}]
    digests = [read(shutil.copytree(tmp_path / "a", tmp_path / str(n)), edit).digest for n, edit in enumerate(edits)]
    assert digests[0] == digests[1] == task.digest and len(set(digests)) == len(edits) - 1


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    (lay_out(tmp_path, HARBOR) / "tests/data").symlink_to("../../data")
    with pytest.raises(UsageError, match="tests/data is a link that leaves"):
        find_tasks([tmp_path])


PROJECT = """
    id = "demo"
    version = 2
    instruction_file = "ask.md"
    template = "frame.md"
    extensions = ["more.md"]
    workspace = "."
    tests = "hidden tests"
    verify = "true"
    output = "results"
    models = ["a/b"]
    limits = { steps = 5, cost = 0.5 }
"""
TEXTS = {"ask.md": "Ask.", "frame.md": "<{{instruction}}>", "more.md": "More.\n", "hidden tests/a": ""}


def test_a_project_file(tmp_path):
    task = read(tmp_path, TEXTS | {"bench.toml": PROJECT, "results/old": ""})
    assert (task.id, task.version, task.steps[0].instruction) == ("demo", "2", "<Ask.>\n\nMore.")
    assert (task.defaults.models, task.defaults.limits) == (("a/b",), Limits(steps=5, cost=0.5))
    assert set(read_source_folder(task.steps[0].files[0])) == {"ask.md", "frame.md", "more.md"}
    pinned = {"bench.toml": f"{PROJECT}    expected_hash = '{task.digest}'", "results/new": ""}
    assert read(tmp_path, pinned).digest == task.digest
    with pytest.raises(UsageError, match=f'its inputs hash to "\\w+", not "{task.digest}"'):
        read(tmp_path, {"more.md": "Changed."})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("instruction = 'Do it'\nmodel = ['a']", 'Did you mean "models"'),
        ("instruction = 'Do it'\nlimits.steps = 0", "limits.steps"),
        ("instruction = 'Do it'\nworkspace = '..'", "leaves the project's folder"),
        ("instruction = 'Do it'\nextensions = ['link/x.md']", "leaves the project's folder"),
        ("instruction = 'Do it'\ntests = '.'", "test.sh is missing"),
        ("instruction = 'ask.md'", "ask.md is missing"),
        ("id = 'a'", "set either `instruction`"),
        ("id = 'a'\nid =", "line 2|end of document"),
    ],
)
def test_a_wrong_project_file_is_refused(tmp_path, text, message):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    with pytest.raises(UsageError, match=message):
        read(tmp_path, {"bench.toml": text})


def test_harbors_older_spellings_and_unknown_keys(tmp_path):
    text = (
        'version = "1.0"\nnew = 1\n[metadata]\nday = 2026-01-02\n[environment]\nmemory = "2G"\nallow_internet = false'
    )
    task = read(tmp_path, HARBOR | {"task.toml": text})
    assert (task.environment.memory_mb, task.environment.network, task.metadata) == (2048, False, {"day": "2026-01-02"})
    assert (task.steps[0].verifier.separate, task.steps[0].verifier.timeout) == (False, 600)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"task.toml": "environment.gpus = 1"}, "gpus is not supported"),
        ({"task.toml": "environment.network_mode = 'allowlist'"}, '"allowlist" is not supported'),
        ({"task.toml": "agent.network_mode = 'no-network'"}, "for one phase"),
        ({"task.toml": "agent.user = 'dev'"}, 'user = "dev" is not supported'),
        ({"task.toml": "environment.memory = 'lots'"}, "not a size"),
        ({"task.toml": "[[steps]]\nname = '../x'"}, "steps[0].name"),
        ({"task.toml": "[[steps]]\nname = 'a'"}, "steps/a/instruction.md is missing"),
        ({"environment/docker-compose.yaml": ""}, "docker-compose.yaml is not supported"),
        ({"task.toml": "verifier.env.A = '${TRIALKIT_UNSET}'"}, "needs the variable TRIALKIT_UNSET"),
        (
            {"task.toml": "verifier.environment_mode = 'separate'", "tests/Dockerfile": "FROM x\nCOPY --from=y a b"},
            "tests/Dockerfile:2: COPY --from=y is not supported",
        ),
    ],
)
def test_what_a_harbor_task_cannot_have_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        plan_task(read(tmp_path, HARBOR | files))


def test_a_task_has_the_network_on_an_engine_alone(tmp_path, engines):
    engines.pretend_running()
    task = read(tmp_path, HARBOR | {"environment/Dockerfile": "FROM x"})
    assert (plan_task(task).spec.backend, plan_task(task).spec.options.network) == ("docker", True)
    assert plan_task(task, "bubblewrap").notes == ("the task allows the network, and it ran without",)
    assert plan_task(task, "bubblewrap", options={"network": True}).notes == ()
    with pytest.raises(UsageError, match="needs /tests and /logs"):
        plan_task(read(tmp_path / "plain", HARBOR), "folder")


def test_the_files_of_a_task_are_enough_to_find_it_again_elsewhere(tmp_path):
    files = {"file.md": "Go.", "plain/instruction.md": "Go.", "plain/tests/test.sh": "", "plain/.env": "KEY=1"}
    files |= {"harbor/task.toml": "", "harbor/instruction.md": "Go.", "harbor/environment/Dockerfile": "FROM x"}
    files |= {"harbor/tests/test.sh": "", "harbor/tests/.env": "", "harbor/environment/.env.test": ""}
    files |= {"own/bench.toml": "instruction_file = 'a.md'\nworkspace = '.'\nexclude = ['*.md']", "own/a.md": "Go."}
    home, away = lay_out(tmp_path / "home", files), tmp_path / "away"
    for task in find_tasks(home / name for name in ("file.md", "plain", "harbor", "own")):
        for path, left_out in required_files(task).items():
            (copy := away / Path(path).relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
            if Path(path).is_dir():
                write_folder(copy, read_folder(path, Snapshot(1, left_out)))
            else:
                copy.write_bytes(Path(path).read_bytes())
        assert find_tasks([away / Path(task.path).relative_to(home)])[0].digest == task.digest
    assert not (away / "plain/.env").exists()
