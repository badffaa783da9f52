"""What is stored, and sharing a store."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey


def test_committing_twice_keeps_one_and_large_records_become_blobs(tmp_path):
    result = GradedTrial(Trial("t", "demo", "c", ended="returned", output="x" * 200_000), (Grade("s", 1.0, True),))
    with Store(tmp_path, create=True) as store:
        store.runs.save(Run("r", 0.0, []))
        for each in (replace(result, grades=()), result, result):
            store.trials.commit("r", [(TrialKey(0, 0, 0), each)])
        assert store.trials.get("t") == result
        assert [
            store.db.execute(f"SELECT count(*) FROM {name}").fetchone() for name in ("trials", "records", "scores")
        ] == [(1,)] * 3
    assert len([path for path in (tmp_path / "blobs").rglob("*") if path.is_file()]) == 1


def test_runs_and_readers_share_a_new_store(project):
    project.eval("tk.eval(lambda: None, name='demo', repeats=2, cases=[{'n': n} for n in range(500)])")
    runs = [project.start("run") for _ in range(3)]
    while any(run.poll() is None for run in runs):
        project.cli("runs", code=0)
    assert [(run.returncode, "locked" in run.stderr.read()) for run in runs] == [(0, False)] * 3
    assert [len(project.trials(f"last~{n}")) for n in range(3)] == [1000] * 3


@pytest.mark.parametrize("damage", ["newer", "garbage"])
def test_a_store_that_cannot_be_read_is_left_alone(project, damage):
    project.eval("tk.eval(lambda: None, name='demo')")
    project.run()
    file = project.root / ".trialkit/trialkit.db"
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 999")
    if damage == "garbage":
        file.write_bytes(b"not a database" * 100)
    before = file.read_bytes()
    assert {"newer": "Upgrade", "garbage": "Move it away"}[damage] in project.cli("run", code=2).stderr
    assert file.read_bytes() == before


def test_keys_are_masked_wherever_they_turn_up(project):
    key = "tok_9f8e7d6c5b4a/+3210"
    project.eval("""
        import os, urllib.parse
        KEY = os.environ["SERVICE_API_KEY"]
        URL = "http://x/?k=" + urllib.parse.quote(KEY, safe="")
        @tk.eval(cases=[{"id": KEY, "auth": KEY}, {"id": 2}], matrix={"url": [URL]})
        def demo(id):
            print(KEY), tk.attach("log.txt", KEY)
            if id == 2: raise ValueError("x" * 290 + KEY)
            return KEY
        demo.score(lambda output: tk.Score(output != KEY, output), name="keeps_secret")
    """)
    done = project.cli("run", "-v", "--junit", "junit.xml", code=1, env={"SERVICE_API_KEY": key})
    stored = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    assert not [content for content in [*stored, (done.stdout + done.stderr).encode()] if key[:8].encode() in content]
    assert project.trials()[0]["output"] == "[masked]"
