import csv
import statistics

import pytest
from msgspec.structs import replace
from support.in_process import printed, query
from support.project import Project

import trialkit as tk
from trialkit.analysis.group_by import group_runs
from trialkit.analysis.queries import TrialFilter
from trialkit.analysis.summary import load_summary
from trialkit.store.database import Store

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
@pytest.mark.slow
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
@pytest.mark.slow
def test_trials_are_searched(history, filters, count):
    assert len(rows(history, "trials", *filters)) == count


@pytest.mark.slow
def test_each_experiments_spread_over_its_attempts(history):
    found = rows(history, "runs", "--group-by", "experiment", "--axis", "temperature=0.5")
    assert {row["variant"]["temperature"] for row in found} == {0.5}
    (plain,) = [row for row in found if (row["experiment"], row["measure"]) == ("plain", "pass_rate")]
    rates = [0.25, 0.5, 1]
    expected = {"runs": 3, "mean": statistics.mean(rates), "min": 0.25, "max": 1, "stdev": statistics.stdev(rates)}
    assert {name: plain[name] for name in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_two_projects_are_not_attempts_at_one_thing(history):
    with Store(history.root / "results") as store:
        runs = [(run, load_summary(store, run)) for run in store.runs.history() if run.labels["experiment"] == "plain"]
    runs[0] = replace(runs[0][0], project="other"), runs[0][1]
    found = group_runs(runs, ["experiment"], TrialFilter())
    assert {(row["project"], row["runs"]) for row in found} == {("other", 1), (None, 2)}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["runs", "--group-by", "experimnet"], 'nothing has a "experimnet"'),
        (["runs", "--stale-after", "soon"], "not a length of time"),
        (["trials", "--eval", "qa2"], 'Did you mean "qa"'),
        (["trials", "--axis", "temperture=1"], 'Did you mean "temperature"'),
        (["trials", "--all", "--axis", "temperture=1"], 'Did you mean "temperature"'),
        (["runs", "--eval", "qa2"], 'Did you mean "qa"'),
        (["trials", "--flaky", "--all"], "one run's cases"),
        (["show", "last", "z9"], 'no trial or case "z9"'),  # Not hexadecimal, so no trial id starts with it.
    ],
)
@pytest.mark.slow
def test_a_slip_never_reads_as_no_match(history, args, message):
    with pytest.raises(tk.UsageError, match=message):
        printed(history, *args)


@pytest.mark.slow
def test_a_case_is_shown_in_each_variant(history):
    shown = query(history, "show", "last~3", "c2", "--json")
    assert [trial["id"] for trial in shown] == [row["id"] for row in rows(history, "trials", "last~3", "--case", "c2")]
    assert [trial["status"] for trial in shown] == ["failed", "passed"]


@pytest.mark.slow
def test_a_loaded_run_reads_its_trials_again_and_again(history):
    run = tk.load_run(history.root / "results")
    errored, everything = run.trials(status="errored"), rows(history, "trials")
    assert (run.status, len(errored), errored[-1]["case"]) == ("incomplete", 2, "c3")
    assert list(errored) == list(errored) == [row for row in everything if row["status"] == "errored"]
    assert run.trials()[5:1:-2] == everything[5:1:-2]
    assert not run.trials(status="skipped")
    with pytest.raises(tk.UsageError, match='no eval "q"'):
        run.trials(eval="q")


def test_a_killed_run_is_listed_with_what_it_lacks(project):
    project.eval("""
        import os, time
        @tk.eval(cases=[{"id": id} for id in "abc"])
        def dies(id):
            while id == "b" and not len(tk.load_run().trials(status="passed")):
                time.sleep(0.02)
            if id == "b":
                os._exit(9)
    """)
    project.cli("run", "-j", 1, code=9)
    (run,) = rows(project, "runs", "--status", "interrupted")
    assert (run["trials"], run["counts"]["passed"], run["counts"]["cancelled"]) == (3, 1, 2)
    assert query(project, "show", "last", "c", "--json")["status"] == "cancelled"


@pytest.mark.slow
def test_trials_are_summed_up_by_field_and_tag(history):
    found = rows(history, "trials", "last~3", "--group-by", "topic,temperature")
    rates = {(row["topic"], row["temperature"]): row["pass_rate"] for row in found}
    assert rates == {("a", 0.5): 0.5, ("b", 0.5): 0, ("a", 1): 1, ("b", 1): 1}
    header, *lines = printed(history, "trials", "last~3", "--group-by", "tag").splitlines()
    table = [dict(zip(header.split(), line.split(), strict=True)) for line in lines]
    assert [(row["tag"], row["passed"], row["scores.passed"]) for row in table] == [
        ("easy", "3", "0.75"),
        ("all", "5", "0.625"),
    ]


@pytest.mark.slow
def test_csv_has_a_column_for_each_label_and_score(history):
    runs = list(csv.DictReader(printed(history, "runs", "--format", "csv").splitlines()))
    assert [run["labels.attempt"] for run in runs] == ["", "2", "1", "0"]
    trial = next(csv.DictReader(printed(history, "trials", "--format", "csv").splitlines()))
    assert (trial["output"], trial["scores.passed"], trial["variant.temperature"]) == ("'=answer 0", "1.0", "0.5")


def test_a_folder_of_results_is_queried_from_elsewhere(history, project):
    folder = history.root / "results"
    assert len(rows(project, "runs", folder, "--label", "experiment=plain")) == 3
    assert len(rows(project, "trials", folder, "--all", "--status", "errored")) == 2
    assert rows(project, "runs") == []


def test_a_rescore_is_no_new_attempt_and_other_cases_are_flagged(project):
    project.eval(QA)
    project.env = {"SKILL": "1", "TRIALKIT_LABELS": "experiment=a"}
    project.run()
    project.cli("rescore", code=0, env={"SKILL": "2"})
    first = rows(project, "runs", "--group-by", "experiment")[0]
    assert (first["runs"], first["mean"], first["same_cases"]) == (1, 0.5, True)
    project.run("--limit", 1)
    assert "the runs' cases differ" in printed(project, "runs", "--group-by", "experiment")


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


def flaky(project, *args):
    return {
        row["case"]: (row["passed"], row["failed"], row["runs"]) for row in rows(project, "trials", "--flaky", *args)
    }


def test_flaky_cases_over_repeats_and_runs_of_the_same_code(moody):
    moody.run("--repeats", 2)
    assert flaky(moody) == {"repeats": (1, 1, 1)}
    moody.run(env={"FAIL": "runs"})
    printed(moody, "grade", "--case", "steady", "fail")
    assert flaky(moody) == {"repeats": (2, 1, 2), "runs": (2, 1, 2)}
    assert list(flaky(moody, "--case", "runs")) == ["runs"]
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
    assert "commit" in printed(moody, "runs")
