import json

import pytest
from support.exchanging import imported as imported

import trialkit as tk
from trialkit.formats.importers.table_cells import parse_number, parse_score


def test_tau_bench_gives_its_published_figures(imported, shared):
    path = next((shared / "data/tau-bench").glob("*.csv"))
    (tally,) = imported(path, case="task_id", score=["reward"], repeat="trial").results
    assert (tally.cases, tally.trials, tally.counts["passed"]) == (50, 200, 84)
    assert [round(rate, 3) for rate in tally.pass_all.values()] == [0.420, 0.273, 0.220, 0.200]
    assert list(tally.pass_any.values()) == pytest.approx([0.42, 0.566667, 0.66, 0.72], abs=1e-6)
    assert tally.pass_rate.stderr == pytest.approx(0.0522162, abs=1e-7)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[(cell, 1) for cell in ("TRUE", " Pass ", "yes", "1.0", "100%", True, 1)],
        *[(cell, 0) for cell in ("FALSE", "fail", "0", "0,0", False)],
        *[(cell, None) for cell in ("", " ", "N/A", "NaN", "#N/A", None)],
        *[(cell, 0.07) for cell in ("0,07", "7 %", ".07", "7E-02", "０．０７")],
    ],
)
def test_scores(cell, value):
    assert parse_score(cell) == value


@pytest.mark.parametrize(
    ("cell", "marks", "value"),
    [
        ("1,250", ".", 1250),
        ("1,250", ",", 1.25),
        ("1.250", ",", 1250),
        ("1.250", "", 1.25),
        (1.255, ",", 1.255),
        ("1\u202f250", "", 1250),
        ("1.250,5", "", 1250.5),
        ("1,250,000", "", 1_250_000),
        ("−0,5", "", -0.5),
    ],
)
def test_quantities(cell, marks, value):
    assert parse_number(cell, marks) == value


def test_a_blank_is_missing_and_never_a_pass_or_a_zero(imported):
    run = imported("r.csv", "id,a,b\n1,1,1\n2,1,\n3,,\n4,0,\n5,error,1\n", score=["a,b"])
    assert [row["status"] for row in run.trials()] == ["passed", "unscored", "unscored", "failed", "errored"]
    assert [(each.mean, each.missing) for each in run.results[0].scores.values()] == [(2 / 3, 2), (1, 3)]
    assert imported("s.csv", "id,score\n1,1\n2,\n").exit_code == 3
    assert imported("t.csv", "id,ms\n1,20\n2,\n", metric=["ms"]).results[0].counts["unscored"] == 2


def test_what_was_never_planned_is_not_cancelled(imported):
    rows = "case,model,try,score\na,x,run 10,1\na,x,run 2,0\na,x,run 1,0\nb,x,7,1\na,y,1,1\n"
    run = imported("r.csv", rows, repeat="try", axis=["model"])
    assert [(t.cases, t.trials, t.counts["cancelled"], t.pass_rate.mean) for t in run.results] == [
        (2, 4, 0, pytest.approx(2 / 3)),
        (1, 1, 0, 1),
    ]
    assert [(row["repeat"], row["status"]) for row in run.trials(case="a")][2] == (2, "passed")
    assert run.record.trials == 5


def test_other_columns_are_kept_and_clusters_count(imported):
    lines = [f"{n},{r},{int(n < 4)},g{n // 4},q{n},{r * 10},said {n}" for n in range(8) for r in (1, 2)]
    text = "\n".join(["ID,Try,Score,Group,question,note,Output", *lines])
    plain, clustered = imported("r.csv", text, repeat="try"), imported("r.csv", repeat="try", cluster="group")
    assert clustered.results[0].pass_rate.stderr > 1.5 * plain.results[0].pass_rate.stderr
    row = plain.trials()[1]
    assert (row["fields"], row["outputs"]) == ({"Group": "g0", "question": "q0"}, {"note": "20"})
    assert (row["output"], row["duration"]) == ("said 0", None)


def test_importing_again_adds_nothing_and_other_content_is_another_run(imported):
    first = imported("a.csv", "id,score\n1,0.6\n")
    assert imported("b.jsonl", '{"id": 1.0, "score": 0.6}').id == first.id
    strict = imported("a.csv", naming={"pass_at": 0.7, "name": "mine", "labels": {"k": "v"}})
    assert (first.status, strict.status, strict.results[0].eval, strict.labels) == (
        "passed",
        "failed",
        "mine",
        {"k": "v"},
    )
    assert tk.load_run("last~1").id == first.id
    assert (
        imported("c.json", json.dumps({"a": [{"b": 1}], "rows": [{"id": 1, "score": 0.6}]}), key="rows").id == first.id
    )


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("task,score\n1,1", {}, 'case ids with --case or, .* It has "task" and "score"'),
        ("id,reward\n1,1", {"score": ["rewards"]}, 'Did you mean "reward"'),
        ("id,score\n1,1\n1,0", {}, r"r.csv:3: .* also on r.csv:2.*--repeat.*--axis"),
        ("id,score\n1,1\n2,5", {}, 'r.csv:3: "score" is "5".*--metric'),
        ("id,score\n1,inf", {}, "from 0 to 1"),
        ("id,score\n1,1\n,1", {}, 'r.csv:3: "id" is empty'),
        ('id,n\n1,"1,250"', {"metric": ["n"]}, "thousands or decimals"),
        ("id,r,g,score\n1,1,a,1\n1,2,b,1", {"repeat": "r", "cluster": "g"}, "one cluster"),
        ("id,score\né,1".encode("cp1252"), {}, "--encoding cp1252"),
        ("id,score\n", {}, "no rows"),
    ],
)
def test_a_wrong_table_is_refused_and_nothing_is_stored(imported, tmp_path, text, columns, message):
    with pytest.raises(tk.UsageError, match=message):
        imported("r.csv", text, **columns)
    assert not (tmp_path / "store").exists()


def test_likely_slips_are_warned_of(imported):
    text = "Nightly results\n\nid,model,score\n1,Alpha,1\n1,alpha,0\nAverage,alpha,0.5\n"
    title, labels, total = imported("r.csv", text, axis=["model"]).summary.warnings
    assert "skipped the title" in title and '"Alpha" and "alpha"' in labels and '"Average"' in total


def test_imports_compare_with_each_other_and_with_a_run(imported):
    def table(name, broken):
        rows = [f"c{n},{r},{int(n >= broken)}" for n in range(20) for r in range(1 + n % 2)]
        return imported(name, "\n".join(["id,try,score", *rows]), repeat="try")

    @tk.eval(cases=[{"id": f"c{n}", "n": n} for n in range(20)])
    def ours(n):
        assert n >= 0

    good, bad = table("good.csv", 0), table("bad.csv", 10)
    for base in (good, tk.run(ours)):
        comparison = tk.compare(base, bad)
        rate = comparison.comparisons[0]
        assert (comparison.status, rate.n, rate.diff, rate.cases.changed) == ("failed", 20, -0.5, 0)
