"""Settings, the environment, plugins, projects and git."""

import pytest
from support.in_process import query

import trialkit as tk
from trialkit.project.config import file_settings, find_config
from trialkit.project.git import read_git_state

REPORTS = """
import os
@tk.eval(matrix={"k": [1]})
def demo(): return {name: os.environ.get(name) for name in "ABC"}
demo.score(lambda: True, name="any")
"""


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("trialkit.toml", b"repeats = 2"),
        ("trialkit.toml", b"\xef\xbb\xbf# Notepad\r\nrepeats = 2\r\nmax-errors = 3\r\n"),
        ("pyproject.toml", b"[tool.trialkit]\nrepeats = 2"),
    ],
)
def test_the_config_is_found_from_a_folder_below(project, monkeypatch, file, content):
    (project.root / file).write_bytes(content)
    monkeypatch.chdir(project.write("evals/README", "").parent)
    config = find_config()
    assert (config.store, file_settings(config)["repeats"]) == (project.root / ".trialkit", 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("repeat = 2", 'Did you mean "repeats"?'),
        ("repeats = 'many'", "repeats is 'many': expected a whole number"),
        ("cache = 'yes'", "expected one of use, refresh, off, only"),
        ("repeats = ", "line 1"),
        ("[models.fast]\nmodle = 'x'", "modle"),
        ("plugins = ['absent.py:configure']", "absent.py"),
    ],
)
def test_a_wrong_config_is_named(project, content, message):
    with pytest.raises(tk.UsageError) as raised:
        tk.run(config=project.write("trialkit.toml", content + "\n"))
    assert message in str(raised.value)


def test_env_files_plugins_another_config_and_another_store(project, tmp_path):
    project.write("other/.env", "A=file\nexport B='file'\nC=file")
    project.write("other/plugin.py", "import os\ndef configure(config): config['env'] = {'C': os.environ['A'] + '!'}")
    project.write("other/ci.toml", "plugins = ['plugin.py:configure']")
    project.eval(REPORTS, "other/demo_eval.py")
    project.env |= {"TRIALKIT_STORE": str(tmp_path / "store"), "B": "shell", "C": "shell"}
    project.run("--config", "other/ci.toml")
    assert query(project, "trials", "--format", "json")[0]["output"] == {"A": "file", "B": "shell", "C": "file!"}
    assert not list(project.root.rglob(".trialkit"))


def test_each_project_has_its_own_files_modules_and_settings(project):
    project.write("trialkit.toml", """
        exclude = ["draft_*"]
        [matrix]
        size = [1]
        [projects.one]
        include = ["one/*_eval.py"]
        env = {WHO = "first"}
        [projects.two]
        include = ["two/*_eval.py"]
        matrix = {size = ["...", 2]}
    """)  # fmt: skip
    for name in ("one", "two"):
        project.write(f"{name}/app.py", f"NAME = {name!r}")
        project.eval("raise SystemExit", f"{name}/draft_eval.py")
        project.eval(f"""
            import os, app
            @tk.eval()
            def demo(size):
                assert (app.NAME, size) == ({name!r}, 1)
                assert os.environ.get("WHO") == {"first" if name == "one" else None!r}
        """, f"{name}/demo_eval.py")  # fmt: skip
    summary = project.run(code=1)
    assert [(each["project"], each["counts"]["passed"]) for each in summary["results"]] == [
        ("one", 1),
        ("two", 1),
        ("two", 0),
    ]
    assert project.run("--project", "one", "--dry-run")["trials"] == 1
    assert [each["project"] for each in project.run("one/demo_eval.py", "--dry-run")["evals"]] == ["one"]
    project.eval(REPORTS, "stray_eval.py")
    assert "stray_eval.py is in none of" in project.cli("run", "one/demo_eval.py", "stray_eval.py", code=2).stderr
    assert '"one" and "two"' in project.cli("run", "--project", "three", code=2).stderr


def test_evals_behind_links_are_found_once(project):
    for name in ("file", "folder/inner"):
        project.eval(f"tk.eval(lambda: None, name={name!r})", f"../elsewhere/{name}_eval.py")
    project.eval("tk.eval(lambda: None, name='own')", "evals/own_eval.py")
    links = {"file_eval.py": "../elsewhere/file_eval.py", "folder": "../elsewhere/folder", "twin": "evals"}
    for link, target in (links | {"evals/up": "../..", "folder/back": project.root, "folder/self": "."}).items():
        (project.root / link).symlink_to(target)
    assert sorted(each["eval"] for each in project.run()["results"]) == ["file", "folder/inner", "own"]


def test_a_run_records_git_state_which_variables_can_supply(project):
    def state(**env):
        project.run(env=env)
        return query(project, "runs", "--format", "json")[0]["git"]

    project.eval(REPORTS)
    assert read_git_state(project.root) is None
    supplied = state(TRIALKIT_GIT_COMMIT="abc", TRIALKIT_GIT_BRANCH="ci")
    assert supplied == {"commit": "abc", "branch": "ci", "dirty": False}
    commit = project.commit()
    assert state() == {"commit": commit, "branch": "main", "dirty": False}
    project.git("checkout", "--detach")
    project.eval(REPORTS + "# edited")
    now = read_git_state(project.root)
    assert (now.commit, now.branch, now.dirty, list(now.changes)) == (commit, None, True, ["demo_eval.py"])
