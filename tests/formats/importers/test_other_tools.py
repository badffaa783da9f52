"""The samples were written by Inspect AI 0.3.298 and promptfoo 0.121.20, from the task and config beside them.

Paths were then taken out of their tracebacks. The expected figures are those that the tools printed.
"""

import gzip
import json
import os
import zipfile

import pytest
from support.exchanging import SAMPLES, results_of
from support.exchanging import imported as imported

import trialkit as tk
from trialkit.records.span_transcripts import build_transcript


@pytest.fixture
def log():
    return json.loads(gzip.decompress((SAMPLES / "capitals.json.gz").read_bytes()))


@pytest.fixture
def output():
    return json.loads((SAMPLES / "promptfoo.json").read_bytes())


@pytest.mark.parametrize("name", ["capitals.eval", "capitals.json.gz"])
def test_an_inspect_log(imported, log, name):
    run = imported(SAMPLES / name)
    (tally,), (includes, brief, words) = run.results, (each["metrics"] for each in log["results"]["scores"])
    assert (tally.eval, tally.variant, tally.cases, tally.trials) == ("capitals", {"model": "mockllm/model"}, 4, 8)
    assert [tally.counts[status] for status in ("passed", "failed", "errored")] == [4, 2, 2]
    assert tally.scores["includes"].mean == pytest.approx(includes["accuracy"]["value"])
    assert tally.scores["includes"].stderr == pytest.approx(includes["stderr"]["value"])
    assert tally.scores["brief"].mean == pytest.approx(brief["mean"]["value"])
    assert tally.metrics["words"].mean == words["mean"]["value"]
    assert (tally.usage.input_tokens, tally.usage.cache_read_tokens, tally.usage.output_tokens) == (240, 80, 40)
    assert (tally.judges.usage.input_tokens, tally.cost.usd) == (660, None)
    assert run.trials(case="japan")[0]["fields"] == {
        "letters": 5,
        "input": "What is the capital of Japan?",
        "target": "Tokyo",
    }
    spans = [span for span in results_of(run)[2].trial.spans if span.purpose == "system"]
    assert str(build_transcript(spans)).splitlines() == [
        "system: Be brief.",
        "user: What is the capital of Japan?",
        'tool: atlas({"country": "Japan"}) -> Tokyo',
        "assistant: tool call for tool atlas",
        "assistant: It is Tokyo.",
    ]


def test_an_unfinished_log_with_deflated_members(imported, log):
    samples = [sample for sample in log.pop("samples") if sample["id"] == "france"]
    samples[1] |= {"error": {"message": "CancelledError('Cancelled')"}, "scores": {}}
    with zipfile.ZipFile("killed.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": log["eval"]}))
        for sample in samples:
            archive.writestr(f"samples/france_epoch_{sample['epoch']}.json", json.dumps(sample))
    run = imported("killed.eval")
    assert (run.exit_code, run.summary.count("passed"), run.summary.count("cancelled")) == (3, 1, 7)


def test_inspect_values_that_are_no_grades_are_missing(imported, log):
    log["samples"] = [sample for sample in log["samples"] if sample["id"] != "kenya"]
    for sample, value in zip(log["samples"], ["yes", "0.25", float("nan"), "B", "P", False], strict=True):
        sample["scores"] = {"only": {"value": value}}
    run = imported("log.json", json.dumps(log))
    assert sorted(row["status"] for row in run.trials()) == ["failed"] * 3 + ["passed"] + ["unscored"] * 2
    assert "not grades" in run.summary.warnings[0]


def test_promptfoo_output(imported, output):
    run, stats = imported(SAMPLES / "promptfoo.json"), output["results"]["stats"]
    assert [tally.variant for tally in run.results] == [{"provider": "echo", "prompt": p} for p in ("plain", "warm")]
    count = run.summary.count
    assert [count("passed") + count("unscored"), count("failed"), count("errored")] == [
        stats[name] for name in ("successes", "failures", "errors")
    ]
    assert {row["case"] for row in run.trials(status="unscored")} == {"unchecked"}
    assert [(t.cases, t.trials, t.scores["warmth"].mean, t.cost.usd) for t in run.results] == [
        (5, 10, 0, None),
        (5, 10, 1, None),
    ]
    assert run.trials(case="ada")[0]["reasons"]["pass"] == 'Expected output to contain "welcome"'

    @tk.eval(cases=[{"name": "Alan"}, {"id": "ada"}])
    def ours(): ...

    assert {row["case"] for row in tk.run(ours).trials()} < {row["case"] for row in run.trials(status="passed")}


def test_promptfoo_tests_and_providers_that_look_alike_stay_apart(imported, output):
    for row in output["results"]["results"]:
        row["testCase"]["vars"], row["prompt"]["label"] = {"id": "same"}, "one"
    run = imported("out.json", json.dumps(output))
    assert [(t.variant["provider"], t.cases, t.trials) for t in run.results] == [("echo", 5, 10), ("echo-2", 5, 10)]


def test_logs_serve_as_runs_without_being_imported(imported, tmp_path):
    comparison = tk.compare(SAMPLES / "capitals.eval", SAMPLES / "capitals.json.gz")
    assert (comparison.comparisons[0].diff, comparison.comparisons[0].cases.changed) == (0, 0)
    assert not (tmp_path / "store").exists()


def test_damaged_files_are_refused(imported, log, tmp_path):
    whole = (SAMPLES / "capitals.eval").read_bytes()
    with zipfile.ZipFile(SAMPLES / "capitals.eval") as archive:
        at = archive.getinfo("samples/peru_epoch_1.json").header_offset + 500
    twice, lacking = log | {"samples": log["samples"] * 2}, log | {"samples": [{"id": "france"}]}
    for name, content, message in [
        ("a.eval", whole[:-100], "truncated"),
        ("b.eval", whole[:at] + b"\0" * 8 + whole[at + 8 :], "peru_epoch_1.json is damaged"),
        ("c.json", json.dumps(log)[:-100], "not valid JSON"),
        ("d.json", json.dumps(lacking), "as an Inspect log: it lacks 'epoch'"),
        ("e.json", json.dumps(twice), "twice"),
        ("f.json", json.dumps(log | {"samples": None}), "holds no results"),
        ("pipe", os.mkfifo("pipe"), "is a pipe"),
        ("g.txt", "hello", "is not in a format that trialkit can import"),
        ("missing.csv", None, "No such file"),
    ]:
        with pytest.raises(tk.UsageError, match=message):
            imported(name, content)
    assert not (tmp_path / "store").exists()
