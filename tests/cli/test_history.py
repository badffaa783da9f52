import csv
import statistics

import pytest
from support.project import Project
from support.queries import query

QA = """
import os

CASES = [{"id": f"c{n}", "n": n, "topic": "ab"[n % 2], "tags": ["easy"] * (n < 2) + ["all"]} for n in range(4)]

@tk.eval(cases=CASES, matrix={"temperature": [0.5, 1]}, fail_under=0)
def qa(n, temperature):
    tk.log("retrieved", source=f"Shelf {n}")
    if os.environ.get("CRASH") and n == 3:
        raise ConnectionResetError("the index went away")
    return f"=answer {n}"

@qa.score
def passed(n, temperature):
    return temperature == 1 or n < int(os.environ["SKILL"])

@qa.score(required=False)
def extra(n):
    return 1 / n
"""


def rows(project, *args):
    return query(project, *args, "--format", "json")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Three attempts of one experiment, and one of another that crashes."""
    project = Project(tmp_path_factory.mktemp("history"))
    project.env = {"TRIALKIT_STORE": str(project.root / "results")}
    project.eval(QA)
    for attempt, skill in enumerate("124"):
        project.run("--label", "experiment=plain", "--label", f"attempt={attempt}", env={"SKILL": skill})
    project.run("--label", "experiment=rag", code=3, env={"SKILL": "4", "CRASH": "1"})
    return project


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ([], 4),
        (["--label", "experiment=plain", "--label", "attempt=1"], 1),
        (["--status", "incomplete"], 1),
        (["--error", "index went"], 1),
        (["--axis", "temperature=0.50", "--text", "shelf 3", "--limit", "3"], 3),
        (["--axis", "temperature=2"], 0),
    ],
)
def test_runs_are_filtered(history, filters, count):
    assert len(rows(history, "runs", *filters)) == count


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        (["--all", "--status", "failed"], 5),
        (["last~3", "--status", "failed", "--axis", "temperature=.5"], 3),
        (["--label", "experiment=plain", "--text", "SHELF 2"], 6),
        (["--all", "--error", "ConnectionReset"], 2),
        (["--error", "division by zero"], 2),
    ],
)
def test_trials_are_searched(history, filters, count):
    assert len(rows(history, "trials", *filters)) == count


def test_each_experiments_spread_over_its_attempts(history):
    found = rows(history, "runs", "--group-by", "experiment", "--axis", "temperature=0.5")
    assert {row["variant"]["temperature"] for row in found} == {0.5}
    (plain,) = [row for row in found if (row["experiment"], row["measure"]) == ("plain", "pass_rate")]
    rates = [0.25, 0.5, 1]
    expected = {"runs": 3, "mean": statistics.mean(rates), "min": 0.25, "max": 1, "stdev": statistics.stdev(rates)}
    assert {name: plain[name] for name in expected} == pytest.approx(expected)
    assert 'nothing has a "experimnet"' in history.cli("runs", "--group-by", "experimnet", code=2).stderr


def test_trials_are_summed_up_by_field_and_tag(history):
    found = rows(history, "trials", "last~3", "--group-by", "topic,temperature")
    rates = {(row["topic"], row["temperature"]): row["pass_rate"] for row in found}
    assert rates == {("a", 0.5): 0.5, ("b", 0.5): 0, ("a", 1): 1, ("b", 1): 1}
    header, *lines = history.cli("trials", "last~3", "--group-by", "tag", code=0).stdout.splitlines()
    table = [dict(zip(header.split(), line.split(), strict=True)) for line in lines]
    assert [(row["tag"], row["passed"], row["scores.passed"]) for row in table] == [
        ("easy", "3", "0.75"),
        ("all", "5", "0.625"),
    ]


def test_csv_has_a_column_for_each_label_and_score(history):
    runs = list(csv.DictReader(history.cli("runs", "--format", "csv", code=0).stdout.splitlines()))
    assert [run["labels.attempt"] for run in runs] == ["", "2", "1", "0"]
    trial = next(csv.DictReader(history.cli("trials", "--format", "csv", code=0).stdout.splitlines()))
    assert (trial["output"], trial["scores.passed"], trial["variant.temperature"]) == ("'=answer 0", "1.0", "0.5")


def test_a_folder_of_results_is_queried_from_elsewhere(history, project):
    folder = history.root / "results"
    assert len(rows(project, "runs", folder, "--label", "experiment=plain")) == 3
    assert len(rows(project, "trials", folder, "--all", "--status", "errored")) == 2
    assert project.cli("runs", code=0).stderr == "No runs.\n"


def test_a_rescore_is_no_new_attempt_and_other_cases_are_flagged(project):
    project.eval(QA)
    project.env = {"SKILL": "1", "TRIALKIT_LABELS": "experiment=a"}
    project.run()
    project.cli("rescore", code=0, env={"SKILL": "2"})
    first = rows(project, "runs", "--group-by", "experiment")[0]
    assert (first["runs"], first["mean"], first["same_cases"]) == (1, 0.5, True)
    project.run("--limit", 1)
    assert "the runs' cases differ" in project.cli("runs", "--group-by", "experiment", code=0).stdout


MOODY = """
import os, app

@tk.eval(cases="cases.jsonl", fail_under=0)
def moody(id, trial):
    return id not in os.environ.get("FAIL", "") and not (id == "repeats" and trial.repeat)

@moody.score
def ok(output, id, trial):
    assert id != "outage" or not trial.repeat or 1 / 0
    return output
"""


@pytest.fixture
def moody(project):
    project.eval(MOODY)
    project.write("app.py", "VERSION = 1")
    project.write("prompt.txt", "Be brief.")
    project.write("cases.jsonl", "".join(f'{{"id": "{id}"}}\n' for id in ("steady", "repeats", "runs", "outage")))
    project.env = {"TRIALKIT_MAX_ERRORS": "100%"}
    project.commit()
    return project


def flaky(project):
    return {row["case"]: (row["passed"], row["failed"], row["runs"]) for row in rows(project, "flaky")}


def test_flaky_cases_over_repeats_and_runs_of_the_same_code(moody):
    moody.run("--repeats", 2)
    assert flaky(moody) == {"repeats": (1, 1, 1)}
    moody.run(env={"FAIL": "runs"})
    moody.cli("grade", "--case", "steady", "fail", code=0)
    assert flaky(moody) == {"repeats": (2, 1, 2), "runs": (2, 1, 2)}
    moody.write("prompt.txt", "Be wrong.")
    moody.run(env={"FAIL": "steady"})
    assert flaky(moody) == {}


def test_what_makes_a_run_stale(moody):
    def stale(*args):
        return rows(moody, "runs", *args)[0]["stale"]

    moody.run()
    assert stale() == []
    assert stale("--stale-after", "0.001s") == ["old"]
    edits = {"demo_eval.py": "eval", "cases.jsonl": "cases", "app.py": "code", "prompt.txt": "code"}
    for file, reason in edits.items():
        before = (moody.root / file).read_text()
        moody.write(file, "raise SystemExit('never imported')")
        assert stale() == [reason]
        moody.write(file, before)
    moody.commit()
    assert "commit" in moody.cli("runs", code=0).stdout
