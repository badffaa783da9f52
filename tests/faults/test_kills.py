"""The short form of `make soak`, and proof that its audit sees what it looks for."""

import json
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest
from support.kills import Ordeal, Tally
from support.ledger import EXIT, FEW, audit, left_by
from support.project import Project
from support.ray_fixtures import cluster, on_ray  # noqa: F401

GRACE = 60  # A loaded machine can hold up any commit. What was in the store at a kill must still never run again.


def undergo(project, folder, calm, kills, *flags, nodes=None):
    tally = Tally()
    Ordeal(project, folder / "board", FEW, Random(7), tally, flags, nodes, GRACE).undergo(kills, calm)
    assert tally.faults == []
    assert {kill for kill in kills if kill[1] != "summary"} <= tally.kills.keys()  # Only that one can come too late.


def test_a_runner_killed_in_every_phase_and_in_its_resumes_loses_nothing(project, tmp_path, calm):
    undergo(project, tmp_path, calm, [("runner", at) for at in ("saving", "commit", "planning", "trials", "summary")])


def test_nor_do_killed_workers_and_their_killed_runner(project, tmp_path, calm):
    undergo(project, tmp_path, calm, [("worker", "trials"), ("runner", "commit"), ("worker", "commit")], "--workers=2")


@on_ray
def test_nor_does_a_killed_node(project, cluster, calm):  # noqa: F811
    undergo(project, cluster.board, calm, [("node", "trials")], "--ray", cluster.address, nodes=cluster)


class Copy:
    """Of the calm run's project, to tamper with."""

    def __init__(self, original, folder):
        self.project = Project(shutil.copytree(original.root, folder))
        self.store = folder / ".trialkit"
        (self.log,) = self.store.glob("runs/*/events.jsonl")
        self.lines = self.log.read_bytes().splitlines(keepends=True)
        self.printed = json.loads(self.log.with_name("summary.json").read_text())

    def sql(self, script):
        with closing(sqlite3.connect(self.store / "trialkit.db")) as db:
            db.executescript(f"PRAGMA foreign_keys = ON; {script}")

    def faults(self, calm):
        return [(kind, what.partition(" ")[0]) for kind, what in audit(left_by(self.store, self.printed), calm)]


@pytest.fixture
def copy(calm, calm_project, tmp_path):
    return Copy(calm_project, tmp_path / "copy")


@pytest.mark.slow
def test_the_audit_sees_a_trial_that_is_lost_doubled_or_changed(copy, calm):
    assert copy.faults(calm) == []
    copy.sql("""
        DELETE FROM trials WHERE (variant, position, repeat) = (0, 0, 0);
        INSERT INTO trials SELECT 9999, 'twin', run, purpose, eval, variant, 9999, repeat, status, brief FROM trials
            WHERE (variant, position, repeat) = (0, 2, 0);
        INSERT INTO records SELECT 9999, record FROM records JOIN trials ON trial = seq
            WHERE (variant, position, repeat) = (0, 2, 0);
        INSERT INTO scores SELECT 9999, name, scorer, grading, source, value, record
            FROM scores JOIN trials ON trial = seq WHERE (variant, position, repeat) = (0, 2, 0);
        UPDATE scores SET record = CAST(json_set(CAST(record AS TEXT), '$.scorer', 'other') AS BLOB)
            WHERE trial IN (SELECT seq FROM trials WHERE (variant, position, repeat) = (0, 4, 0));
    """)
    assert copy.faults(calm) == [("lost", "trial"), ("doubled", "trial"), ("changed", "trial")]


@pytest.mark.slow
def test_the_audit_sees_an_event_that_is_lost_doubled_or_torn(copy, calm):
    first, second, *_ = (line for line in copy.lines if b'"trial_finished"' in line)
    copy.log.write_bytes(second + b"".join(copy.lines).replace(first, first[:40] + b"\n"))
    assert sorted(copy.faults(calm)) == [("damaged", "events.jsonl:"), ("doubled", "event"), ("lost", "event")]


@pytest.mark.slow
def test_a_resume_mends_a_log_that_was_cut_between_a_trials_events(copy, calm):
    """A kill lands there too seldom to count on."""
    last = max(at for at, line in enumerate(copy.lines[:100]) if b'"trial_finished"' in line)
    copy.log.write_bytes(b"".join(copy.lines[: last + 1])[:-1])
    copy.printed = copy.project.run("--resume", code=EXIT)
    assert copy.faults(calm) == []
