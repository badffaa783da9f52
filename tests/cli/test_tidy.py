import json
import sqlite3
from contextlib import closing

from support.in_process import call
from support.project import until

from trialkit.store.database import Store
from trialkit.store.migrations import MIGRATIONS

EVAL = """
    import os, pathlib, time

    WORD = os.environ.get("WORD", "a")

    @tk.eval(cases=[{"word": WORD}])
    def echo(word):
        tk.attach("own.txt", word.encode())
        tk.attach("common.txt", b"in every run")
        while os.environ.get("WAIT") and not pathlib.Path("go").exists():
            pathlib.Path("began").touch()
            time.sleep(0.02)
        return word * 100_000

    @echo.score
    def good(output):
        return True
"""


def ran(project, word, *flags):
    return project.run(*flags, env={"WORD": word})["run"]


def tidied(project, *words):
    return [line.split()[0] for line in call(project, "tidy", *words).stdout.splitlines()]


def held(project):
    """The history, and the counts of runs, datasets and blobs."""
    with Store(project.root / ".trialkit") as store:
        counts = [store.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("runs", "datasets")]
        return [run.id for run in store.runs.history()], *counts, len(list(store.root.glob("blobs/*/*")))


def test_archiving_is_undone_and_imports_no_eval(project):
    file = project.eval(EVAL)
    first, second = ran(project, "a", "--label", "k=v"), ran(project, "b")
    project.eval("raise SystemExit(9)", "broken_eval.py")
    assert "say which runs" in call(project, "tidy", "archive", code=2).stderr
    assert "length of time" in call(project, "tidy", "archive", "--older-than", "soon", code=2).stderr
    for none in (["--deleted"], ["--older-than", "1h"], ["--eval", "other"]):
        assert tidied(project, "archive", *none) == []
    file.unlink()
    assert tidied(project, "archive", "--deleted", "--dry-run") == [second, first] == held(project)[0]
    assert tidied(project, "archive", "--deleted") == [second, first] and held(project)[0] == []
    assert len(project.trials(first)) == 1
    assert tidied(project, "restore", "--label", "k=v") == [first] == held(project)[0]
    assert "is not archived" in call(project, "tidy", "restore", first).stderr
    assert tidied(project, "restore", "last", "--dry-run") == [second] == tidied(project, "prune", "--archived")
    assert "no archived run" in call(project, "tidy", "restore", "last", code=2).stderr


def test_pruning_takes_only_what_nothing_else_uses(project):
    project.eval(EVAL)
    graded, old, new = ran(project, "a"), ran(project, "b"), ran(project, "c")
    trial = project.trials(graded)[0]["id"]
    call(project, "grade", trial, "good=pass")
    before = held(project)
    dry = call(project, "tidy", "prune", "--keep", 1, "--dry-run")
    assert held(project) == before == ([new, old, graded], 3, 3, 7)
    real = call(project, "tidy", "prune", "--keep", 1)
    assert "1 run, 1 dataset and 2 files" in real.stderr and "has manual grades" in real.stderr
    assert (dry.stdout, dry.stderr.replace("Would delete", "Deleted")) == (real.stdout, real.stderr)
    assert tidied(project, "prune", graded) == [graded] and held(project) == ([new], 1, 1, 3)
    assert "lost" not in call(project, "export", "-o", "whole.zip").stderr
    assert [path.name for path in (project.root / ".trialkit/runs").iterdir()] == [new]


def test_a_run_that_is_going_loses_nothing(project):
    project.eval(EVAL)
    old = ran(project, "a")
    going = project.start("run", "--json", env={"WAIT": "1"})
    until((project.root / "began").exists)
    done = call(project, "tidy", "prune", "--all")
    assert done.stdout.split()[0] == old and "still running" in done.stderr and "--unused" in done.stderr
    (project.root / "go").touch()
    id = json.loads(going.communicate()[0])["run"]
    assert tidied(project, "prune", "--unused") == [] and held(project) == ([id], 1, 1, 3)
    assert project.trials()[0]["status"] == "passed"


def test_a_bases_side_follows_its_run_and_sandboxes_go_alone(project):
    project.eval(EVAL)
    project.commit()
    head = ran(project, "a", "--base", "main")
    with Store(project.root / ".trialkit") as store:
        side = store.runs.get(head).base.run
    assert tidied(project, "restore", "--all") == tidied(project, "prune", "--archived") == []
    assert f"baseline of run {head}" in call(project, "tidy", "prune", side, code=2).stderr

    outside = project.write("outside/file", "stays")
    kept = [project.write(f".trialkit/runs/{id}/sandboxes/t/file", "x") for id in (head, side)]
    kept[0].with_name("link").symlink_to(outside.parent)
    assert tidied(project, "sandboxes", "--all", "--dry-run") == [head] and all(path.exists() for path in kept)
    assert tidied(project, "sandboxes", "last") == [head] and not any(path.exists() for path in kept)
    assert outside.exists() and held(project)[1] == 2
    assert tidied(project, "prune", head) == [head] and held(project) == ([], 0, 0, 0)


def test_no_dry_run_upgrades_a_store(project):
    (file := project.root / ".trialkit/trialkit.db").parent.mkdir()
    with closing(sqlite3.connect(file)) as db:
        db.executescript(f"{';'.join(MIGRATIONS[:-1])}; PRAGMA user_version = {len(MIGRATIONS) - 1}")
    before = file.read_bytes()
    assert "Would upgrade the store from format" in call(project, "tidy", "upgrade", "--dry-run").stdout
    assert "tidy upgrade" in call(project, "tidy", "prune", "--all", "--dry-run", code=2).stderr
    assert file.read_bytes() == before
    assert "Upgraded" in call(project, "tidy", "upgrade").stdout
    assert "the latest" in call(project, "tidy", "upgrade").stdout
