import csv
import json
import re

import openpyxl
import pytest
from support.in_process import (
    in_process,  # noqa: F401
    query,
)
from support.project import until
from support.published import reference

from trialkit.api import grades, sheets
from trialkit.errors import UsageError

REVIEWED = """
@tk.eval(cases=[{"id": f"{n:03}", "n": n} for n in range(4)])
def reply(n):
    return "=1+1 é"

@reply.score(pass_at=0.7)
def judged(n):
    return {"polite": tk.Score(n != 1, "the judge's reason")}

reply.manual("helpful", "Does it help?")
reply.manual("style", kind="stars", required=False)
"""


@pytest.fixture
def reviewed(project, monkeypatch):
    project.eval(REVIEWED)
    project.run(code=1)
    monkeypatch.chdir(project.root)
    return project


def sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", **options):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def trials_of(project):
    return query(project, "trials", "--format", "json")


def agreement(project, *args):
    return query(project, "agreement", "--json", *args)["results"]


def test_manual_grades_settle_a_run_and_the_computed_ones_are_kept(reviewed):
    first, second, *_ = trials_of(reviewed)
    assert (first["status"], second["status"]) == ("unscored", "failed")
    reviewed.cli("grade", second["id"][:8], "polite=pass", "helpful=yes", "style=4", "--note", "It is fine.", code=0)
    reviewed.write("grades.csv", "Case,Grade\n000,pass\n002,TRUE\n003,1\n")
    assert "passed (4 passed)" in reviewed.cli("grade", "--file", "grades.csv", "--score", "Helpful", code=0).stdout
    shown = json.loads(reviewed.cli("show", second["id"], "--json", code=0).stdout)
    assert shown["scores"] == {"polite": 1, "helpful": 1, "style": 0.75}
    polite = [(g["value"], g["reason"]) for g in shown["grades"] if g["name"] == "polite"]
    assert polite == [(0, "the judge's reason"), (1, "It is fine.")]
    assert (
        json.loads((reviewed.root / ".trialkit/runs" / first["run"] / "summary.json").read_text())["status"] == "passed"
    )

    reviewed.cli("rescore", code=0)
    reviewed.cli("grade", "--case", "001", "polite=clear", code=0)
    reviewed.cli("grade", "--case", "002", "helpful=clear", code=0)
    assert [trial["status"] for trial in trials_of(reviewed)] == ["passed", "failed", "unscored", "passed"]


def test_what_may_be_typed(reviewed):
    def standing(score, typed):
        (run,) = grades.grade([grades.GradeInput(typed, score, case="000")]).runs
        with run.open_store() as store:
            grade = store.trials.get(run.trials()[0]["id"]).effective_grades[score]
        return grade.value, grade.passed

    accepted = {
        "polite": {" Pass. ": (1, True), "0,6": (0.6, False), "70%": (0.7, True), "4 stars": (0.75, True)},
        "helpful": {"N": (0, False), "1.0": (1, True)},
        "style": {"1": (0, False), "3.0": (0.5, True), "★★★★☆": (0.75, True)},
    }
    for score, each in accepted.items():
        assert {typed: standing(score, typed) for typed in each} == each
    refused = {
        "polite": ["4", "-1", "nan", "4/5", "1,000", ""],
        "helpful": ["0.5", "5 stars"],
        "style": ["0", "6", "pass"],
    }
    for score, each in refused.items():
        for typed in each:
            with pytest.raises(UsageError, match=f'is not a grade for "{score}"'):
                standing(score, typed)


def test_a_bad_row_stores_nothing_and_each_is_named(reviewed):
    rows = [
        "000,helpful,pass",
        "001,helpful,maybe",
        "7,helpful,pass",
        "002,helpfull,pass",
        "000,helpful,fail",
        "003,,1",
    ]
    reviewed.write("grades.csv", "\n".join(["case,score,grade", *rows]))
    before = trials_of(reviewed)
    error = reviewed.cli("grade", "--file", "grades.csv", code=2).stderr
    assert re.findall(r"grades.csv:(\d): ", error) == list("34567")
    assert 'Did you mean "helpful"?' in error
    assert 'another grade for "helpful" at grades.csv:2' in error
    assert trials_of(reviewed) == before


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"trial,verdict\nabcdef,pass\n", 'g.csv:2: grades need the columns "trial" (or "case") and "grade"'),
        (b"trial,grade\nabcdef,\n", "no row has a grade"),
        (b"trial,grade\n,pass\n", "g.csv:2: this row has a grade or a note, and names no trial"),
        (b"case,grade,note\n1,pass,caf\xe9\n", "name its encoding: --encoding cp1252"),
    ],
)
def test_a_sheet_that_cannot_be_read(tmp_path, content, says):
    (tmp_path / "g.csv").write_bytes(content)
    with pytest.raises(UsageError, match=re.escape(says)):
        sheets.read_grades(tmp_path / "g.csv", "", None, print)


def test_a_sample_is_blind_and_survives_a_spreadsheet(reviewed):
    reviewed.cli("grade", "--sample", 3, "--score", "polite", "--file", "sheet.csv", code=0)
    path = reviewed.root / "sheet.csv"
    rows = sheet(path)
    assert list(rows[0]) == ["trial", "score", "grade", "note", "asks", "fields.id", "fields.n", "output"]
    assert all(row["trial"].startswith("t-") and row["output"] == "'=1+1 é" for row in rows)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert "may hold grades" in reviewed.cli("grade", "--sample", 1, "--file", "sheet.csv", code=2).stderr

    filled = [rows[0] | {"grade": "0,9", "note": "-très; bon\nvraiment"}, rows[1] | {"note": "unsure"}]
    save(path, filled, "cp1252", delimiter=";")
    assert "1 note without a grade" in reviewed.cli("grade", "--file", path, "--encoding", "cp1252", code=0).stdout
    book = openpyxl.Workbook()
    for cells in (list(rows[2]), list((rows[2] | {"grade": 0.25}).values())):
        book.active.append(cells)
    book.save(reviewed.root / "sheet.xlsx")
    reviewed.cli("grade", "--file", "sheet.xlsx", code=0)
    trials = {"t-" + trial["id"]: trial for trial in trials_of(reviewed)}
    assert [trials[rows[at]["trial"]]["scores"]["polite"] for at in (0, 2)] == [0.9, 0.25]
    assert trials[rows[0]["trial"]]["reasons"]["polite"] == "-très; bon\nvraiment"
    reviewed.cli("grade", "--sample", 30, "--score", "polite", "--file", "next.csv", code=0)
    left = sheet(reviewed.root / "next.csv")
    assert [row["trial"] for row in left][:1] == [rows[1]["trial"]]
    assert len(left) == 2


LENIENT = """
@tk.eval(cases=[{"id": n, "n": n} for n in range(400)], grading={"judge": ["lenient", "exact"]}, fail_under=0)
def answer(n):
    return n

@answer.score
def good(n, judge):
    return n % 2 == 0 if judge == "exact" else n % 4 != 1
"""


def test_a_random_sample_corrects_a_lenient_judge(project):
    project.eval(LENIENT)
    project.run()
    assert "`trialkit grade --sample N" in project.cli("agreement", code=2).stderr
    path = project.root / "sheet.csv"
    save(path, [{"case": n, "grade": "fail"} for n in range(3, 43, 4)])
    project.cli("grade", "--file", path, code=0)
    assert "not drawn at random" in project.cli("agreement", code=0).stdout
    assert agreement(project)[0]["corrected"]["random"] is False

    path.unlink()
    project.cli("grade", "--sample", 80, "--file", path, code=0)
    save(path, [row | {"grade": int(row["output"]) % 2 == 0} for row in sheet(path)])
    project.cli("grade", "--file", path, code=0)
    project.cli("rescore", code=0)
    lenient, exact = agreement(project)
    assert (lenient["measure"], lenient["n"], lenient["judge_rate"]) == ("good[judge=lenient]", 90, 0.75)
    corrected = lenient["corrected"]
    assert corrected["random"]
    assert 80 <= corrected["n"] < 90
    assert corrected["low"] < 0.5 < corrected["high"] < 0.75
    assert {int(each["case"]) % 4 for each in lenient["disagreements"]} == {3}
    assert (exact["kappa"], exact["disagreements"]) == (1, [])


def test_a_judge_against_a_manual_score_of_another_name(reviewed):
    grades.grade(grades.GradeInput(verdict, "helpful", case=f"00{n}") for n, verdict in enumerate("ynny"))
    assert "give --against" in reviewed.cli("agreement", code=2).stderr
    (found,) = agreement(reviewed, "--against", "helpful")
    assert (found["measure"], found["agreed"], found["kappa"]) == ("polite", 3, 0.5)
    assert found["confusion"] == {"pass": {"pass": 2, "fail": 0, "none": 0}, "fail": {"pass": 1, "fail": 1, "none": 0}}


def test_what_cannot_be_graded(project):
    source = """
        import pathlib, time
        @tk.eval(cases=[{"id": "a", "n": 0}, {"id": "b", "n": 1}], repeats=2)
        def half(n):
            while pathlib.Path("hold").exists() and n:
                time.sleep(0.05)
            return 1 / n
        half.manual("ok")
    """
    project.eval(source)
    project.write("hold", "")
    running = project.start("run")
    crashed = until(lambda: project.cli("trials", "--format", "jsonl").stdout.splitlines())[0]
    assert "still running" in project.cli("grade", json.loads(crashed)["id"], "pass", code=2).stderr
    (project.root / "hold").unlink()
    running.communicate(timeout=100)
    assert "errored before it gave an output" in project.cli("grade", json.loads(crashed)["id"], "pass", code=2).stderr
    assert 'case "b" has 2 trials' in project.cli("grade", "--case", "b", "pass", code=2).stderr
    project.write("g.csv", "case,repeat,grade\nb,1,pass")
    project.cli("grade", "--file", "g.csv", code=0)
    assert [trial["status"] for trial in project.trials("--case", "b")] == ["unscored", "passed"]


def test_grades_outlast_a_retry_of_a_scorer_and_aggregates_are_flagged(project):
    source = """
        import os
        @tk.eval
        def one(): return 1
        @one.score
        def judge(): return os.environ["UP"] == "1"
        @one.aggregate
        def count(trials): return len(trials)
        one.manual("ok")
    """
    project.eval(source)
    project.run(code=3)
    project.cli("grade", trials_of(project)[0]["id"], "ok=pass", code=0)
    assert "aggregates do not count manual grades" in project.cli("show", code=0).stdout
    project.run("--resume", "--retry-errors", env={"UP": "1"})


LLMBAR = """
import csv, os
with open(os.environ["VERDICTS"], newline="") as file:
    VERDICTS = {(row["set"], row["item"], row["judge"]): row["verdict"] for row in csv.DictReader(file)}

def first_is_better(output):
    return {"1": True, "2": False}[output]

for name in dict.fromkeys(key[0] for key in VERDICTS):
    cases = [{"id": item, "part": part} for part, item, judge in VERDICTS if (part, judge) == (name, "GPT-4")]

    @tk.eval(name=name, cases=cases, matrix={"judge": ["GPT-4", "ChatGPT", "PaLM2"]})
    def replay(part, id, judge):
        return VERDICTS[part, id, judge]

    replay.score(first_is_better)
"""


def test_the_nine_llmbar_kappas_end_to_end(project, shared):
    verdicts = shared / "data/llmbar-judges/verdicts.csv"
    project.eval(LLMBAR)
    project.run(code=1, env={"VERDICTS": str(verdicts)})
    labels = [
        {"eval": row["set"], "case": row["item"], "variant.judge": row["judge"], "grade": row["human"] == "1"}
        for row in sheet(verdicts)
    ]
    first = labels.pop(0)
    typed = ["grade", "--case", first["case"], first["grade"]]
    assert "--eval and --axis" in project.cli(*typed, code=2).stderr
    project.cli(*typed, "--eval", first["eval"], "--axis", f"judge={first['variant.judge']}", code=0)
    save(project.root / "human.csv", labels)
    project.cli("grade", "--file", "human.csv", code=0)
    found = {(each["eval"], each["variant"]["judge"]): each for each in agreement(project)}
    published = reference(shared, "llmbar-judges")
    assert len(found) == len(published) == 9
    for each in published:
        ours = found[each["set"], each["judge"]]
        assert (ours["n"], ours["agreed"], ours["kappa"]) == pytest.approx((each["n"], each["agree"], each["kappa"]))
        assert [[row["pass"], row["fail"]] for row in ours["confusion"].values()] == each["confusion"]
        assert sum(row["none"] for row in ours["confusion"].values()) == each["no_verdict"]
