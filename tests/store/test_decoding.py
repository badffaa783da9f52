"""A damaged row gives a plain message, and never a pass."""

import json
import shutil
import sqlite3
from contextlib import chdir, closing

import pytest
from support.in_process import call
from support.project import Project

import trialkit as tk

READERS = [
    ("show", "--json"),
    ("show", "last", "b", "--json"),
    ("runs",),
    ("trials", "--format", "json"),
    ("export", "last", "--output", "run.zip"),
    ("compare", "last", "last"),
    ("tidy", "prune", "--older-than", "30d", "--dry-run"),
]
DAMAGE = [
    "UPDATE runs SET record = x'7b22'",
    "UPDATE runs SET record = 7",
    "UPDATE runs SET record = '{}'",
    "UPDATE runs SET summary = x'ff00'",
    "UPDATE runs SET summary = NULL; UPDATE trials SET brief = 'not JSON'",
    "UPDATE runs SET summary = NULL; UPDATE trials SET brief = x''",
    "UPDATE records SET record = x'7b'",
    "UPDATE records SET record = hex(zeroblob(32))",
    "DELETE FROM records",
    "UPDATE scores SET record = x'5b5d'",
    "DELETE FROM scores",
    "UPDATE cases SET fields = '[]'",
    "DELETE FROM cases WHERE position = 0",
]


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole"))
    project.eval("""
        @tk.eval(cases=[{"id": "a"}, {"id": "b"}])
        def demo(id): return id
        demo.score(lambda output: output == "a", name="is_a")
    """)
    with chdir(project.root):
        assert tk.run().status == "failed"
    return project.root


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_row_gives_a_plain_message(failed_run, project, damage):
    shutil.copytree(failed_run, project.root, dirs_exist_ok=True)
    with closing(sqlite3.connect(project.root / ".trialkit/trialkit.db")) as db:
        db.executescript(damage)

    refusals = 0
    for command in READERS:
        done = call(project, *command, code=None)
        assert "Traceback" not in done.stderr, command
        if done.returncode == 2:
            assert "the store is damaged" in done.stderr, command
            refusals += 1
        if "--json" in command:
            assert json.loads(done.stdout)["status"] in ("failed", "error")
    assert refusals


@pytest.mark.parametrize("flag", ["--resume", "--failed"])
def test_a_damaged_run_of_several_projects_is_not_skipped(project, flag):
    project.write("pyproject.toml", "[tool.trialkit.projects.first]\n[tool.trialkit.projects.second]\n")
    project.eval("""
        @tk.eval(cases=[{"id": "a"}])
        def demo(id): assert False
    """)
    project.cli("run", code=1)
    with closing(sqlite3.connect(project.root / ".trialkit/trialkit.db")) as db:
        db.executescript("UPDATE runs SET record = '{}' WHERE seq = (SELECT min(seq) FROM runs)")

    assert "the store is damaged" in project.cli("run", flag, code=2).stderr
