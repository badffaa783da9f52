"""What a release stored must open, resume, rescore and replay in every later one. make_samples.py made the samples."""

import fcntl
import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from compatibility.make_samples import SAMPLES_HOME
from support.benchmarks import MODEL, solver
from support.project import Project
from support.provider import Provider
from support.sandboxes import engines as engines

RELEASES = sorted((Path(__file__).parent / "samples").iterdir())

pytestmark = [
    pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name),
    pytest.mark.xdist_group("released samples"),
]


@pytest.fixture
def unpack(release):
    """Unpacks a sample at the path where it was made."""

    def unpack(name):
        shutil.unpack_archive(release / f"{name}.zip", SAMPLES_HOME / name)
        return Project(SAMPLES_HOME / name)

    # All test processes on a machine share that path, so they take turns.
    with SAMPLES_HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(SAMPLES_HOME, ignore_errors=True)
        yield unpack
        shutil.rmtree(SAMPLES_HOME, ignore_errors=True)


def stored_runs(project):
    """The ids of the sample's killed run and of its finished run."""
    rows = project.cli("runs", "--format", "jsonl", code=0).stdout.splitlines()
    killed, finished = [json.loads(row)["id"] for row in rows]
    return killed, finished


def statuses(project, run):
    return {trial["case"]: trial["status"] for trial in project.trials(run)}


def use_recorded_urls(project):
    """The base URL is part of a recording's key. Nothing listens there now, so any request would fail."""
    url = (project.root / "base_url.txt").read_text()
    assert urlsplit(url).hostname == "127.0.0.1"
    project.env = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_API_KEY": "test",
        "ANTHROPIC_API_KEY": "test",
    }


GRADED_BY_HAND = {f"q{n}": "passed" for n in range(8)} | {"q0": "failed"}


def test_a_store_opens_with_its_manual_grades(unpack):
    project = unpack("store")
    killed, finished = stored_runs(project)

    assert statuses(project, finished) == GRADED_BY_HAND
    assert "Close enough." in project.cli("show", finished, "q4", code=0).stdout
    assert "interrupted" in project.cli("show", killed).stdout.lower()


def test_a_killed_run_resumes(unpack):
    project = unpack("store")
    killed, _ = stored_runs(project)

    summary = project.run("--resume")

    assert summary["run"] == killed
    assert len(project.trials(killed)) == 8
    assert statuses(project, killed) == GRADED_BY_HAND | {"q4": "failed"}


def test_a_run_rescores_and_keeps_its_manual_grades(unpack):
    project = unpack("store")
    _, finished = stored_runs(project)

    summary = json.loads(project.cli("rescore", finished, "--json", code=0).stdout)

    assert statuses(project, summary["run"]) == GRADED_BY_HAND


def test_a_benchmark_opens_and_rescores(unpack, engines):
    project = unpack("benchmark")
    _, finished = stored_runs(project)
    assert statuses(project, finished) == {"a": "passed", "b": "passed"}

    summary = json.loads(project.cli("rescore", finished, "--json", code=0).stdout)

    assert statuses(project, summary["run"]) == {"a": "passed", "b": "passed"}


def test_a_killed_benchmark_resumes(unpack, engines):
    project = unpack("benchmark")
    killed, _ = stored_runs(project)
    provider = Provider()
    provider.answer = solver()
    project.env = provider.env

    try:
        project.cli("bench", "--resume", code=0)
    finally:
        provider.stop()

    assert statuses(project, killed) == {"a": "failed", "b": "passed"}
    assert not any("(a)" in str(request.body) for request in provider.requests)


def test_a_benchmark_replays_without_a_request(unpack, engines):
    project = unpack("benchmark")
    use_recorded_urls(project)

    summary = json.loads(project.cli("bench", "tasks", "--model", MODEL, "--cache", "only", "--json", code=0).stdout)

    assert statuses(project, summary["run"]) == {"a": "passed", "b": "passed"}


def test_a_cache_replays_without_a_request(unpack):
    project = unpack("cache")
    use_recorded_urls(project)

    summary = project.run("--cache", "only")

    scores = summary["results"][0]["scores"]
    means = {name: score["mean"] for name, score in scores.items()}
    assert means == {"same_answer": 1, "rubric": 1, "correctness": 1, "faithfulness": 1}
    assert not (project.root / "searches.log").exists()
