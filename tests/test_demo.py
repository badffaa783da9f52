"""`make demo`, on a copy of its folder."""

import json
import shutil
from pathlib import Path

import pytest

DEMO = Path(__file__).resolve().parents[1] / "examples/demo"


@pytest.fixture
def demo(project, monkeypatch):
    shutil.copytree(DEMO, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".trialkit", ".env"))
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("DEMO_MODEL", raising=False)
    return project


def test_with_no_provider_named_every_call_is_replayed_and_it_says_so(demo):
    done = demo.cli("run", "--json", code=0)
    results = json.loads(done.stdout)["results"]
    assert done.stderr.count("Replaying recorded replies") == 1
    assert [(each["variant"]["prompt"], each["counts"]["passed"], each["trials"]) for each in results] == [
        ("one-example", 18, 36),
        ("three-examples", 28, 36),
    ]
    assert [each["usage"]["cached_calls"] for each in results] == [36, 36]
    assert len(list(DEMO.glob("recordings/calls/*"))) == 72, "a recording is no longer used"


def test_a_case_with_no_recording_errors_rather_than_going_live(demo):
    demo.write("requests.csv", "id,message,city\nbern,To Bern.,Bern\n")
    assert "has no recording" in demo.cli("run", code=3).stdout


def test_with_a_base_url_the_same_eval_runs_live(demo, local_model):
    flags = ["--case", "denver", "--fail-under", "0"]
    done = demo.cli("run", "--json", *flags, env={"OPENAI_BASE_URL": f"{local_model}/v1"}, code=0)
    usages = [each["usage"] for each in json.loads(done.stdout)["results"]]
    assert "live" in done.stderr and "Replaying" not in done.stderr
    assert [(each["calls"], each["cached_calls"]) for each in usages] == [(1, 0), (1, 0)]
    assert all(each["output_tokens"] for each in usages)


def test_with_a_key_alone_it_would_call_openai(demo):
    done = demo.cli("run", "--dry-run", env={"OPENAI_API_KEY": "unused"}, code=0)
    assert "Calling gpt-4.1-mini live, at OpenAI" in done.stderr
