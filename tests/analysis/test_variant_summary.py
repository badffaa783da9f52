"""The figures of a summary, against published ones."""

import json

import pytest
from support.in_process import in_process  # noqa: F401
from support.published import reference


def test_gsm8k_gives_the_published_counts_intervals_and_six_pairs(project, shared):
    project.eval(f"""
        SYSTEMS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]

        @tk.eval(cases="{shared}/data/gsm8k/example_model_solutions.jsonl", matrix={{"system": SYSTEMS}})
        async def gsm8k(case, system):
            return case[system]["solution"]

        @gsm8k.score
        async def correct(output, ground_truth):
            return tk.scorers.number(output, ground_truth)
    """)
    results = project.run(code=1)["results"]
    assert [result["counts"]["passed"] for result in results] == [286, 515, 458, 742]
    for result, known in zip(results, reference(shared, "gsm8k")["systems"], strict=True):
        for figures in (result["pass_rate"], result["scores"]["correct"]):
            ours = [figures[key] for key in ("n", "mean", "stderr", "low", "high")]
            assert ours == pytest.approx([1319, known["mean"], known["se"], known["wilson_lo"], known["wilson_hi"]])

    found = json.loads(project.cli("compare", "--by", "system", "--json", code=0).stdout)
    rates = {(d["head_variant"]["system"], d["base_variant"]["system"]): d for d in found["comparisons"] if d["gated"]}
    pairs = reference(shared, "gsm8k")["pairs"]
    assert len(rates) == len(pairs) == 6
    for pair in pairs:
        ours = rates[pair["a"], pair["b"]]
        expected = pytest.approx([pair["diff"], pair["se"], pair["mcnemar_p"]], rel=1e-9, abs=0)
        assert [ours["diff"], ours["stderr"], ours["p"]] == expected
        assert (ours["cases"]["fixed"], ours["cases"]["regressed"]) == (pair["a_only"], pair["b_only"])
    close = rates["175b_finetuning", "6b_verification"]
    assert (close["low"], close["high"]) == pytest.approx((-0.07135, -0.01495), abs=1e-5)
    assert [each["rank"] for each in found["rankings"][0]["entrants"]] == [1, 2, 3, 4]


def test_tau_bench_gives_the_published_pass_k_and_clustered_error(project, shared):
    project.eval(f"""
        import csv
        ROWS = list(csv.DictReader(open("{shared}/data/tau-bench/gpt-4o-airline-rewards.csv")))
        REWARDS = {{(row["task_id"], int(row["trial"])): float(row["reward"]) for row in ROWS}}

        @tk.eval(cases=[{{"id": str(task)}} for task in range(50)], repeats=4)
        def repeated(id, trial):
            assert REWARDS[id, trial.repeat]

        @tk.eval(cases=ROWS, cluster="task_id")
        def clustered(reward: float):
            assert reward
    """)
    repeated, clustered = project.run(code=1)["results"]
    assert list(repeated["pass_all"].values()) == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert list(repeated["pass_any"].values()) == pytest.approx([0.42, 0.566667, 0.66, 0.72], abs=1e-6)
    for rate in (repeated["pass_rate"], clustered["pass_rate"]):
        assert [rate["stderr"], rate["low"], rate["high"]] == pytest.approx([0.0522162, 0.31568, 0.52985], abs=1e-5)


def test_a_case_with_too_few_repeats_is_left_out_of_pass_k_and_counted(project):
    project.eval("""
        @tk.eval(cases=[{"id": "a"}, {"id": "b"}], repeats=3)
        def demo(id, trial):
            if id == "b" and trial.repeat == 2:
                tk.skip()
            assert id == "b" or trial.repeat == 0
    """)
    (result,) = project.run(code=1)["results"]
    assert (result["pass_any"]["3"], result["pass_all"]["3"], result["pass_k_left_out"]["3"]) == (1, 0, 1)
    assert result["pass_rate"]["mean"] == pytest.approx((1 / 3 + 1) / 2)
    assert (result["pass_rate"]["worst"], result["pass_rate"]["median"]) == (0.5, 0.5)
    shown = project.cli("show", "--repeat-view", "worst", code=0).stdout
    assert "worst" in shown
    assert "1 case with fewer finished repeats" in shown


def test_one_case_or_one_cluster_has_an_honest_interval(project):
    project.eval("""
        @tk.eval()
        def single(): tk.metric("latency", 0.4, unit="s", better="lower")

        @tk.eval(cases=[{"n": n, "group": "g"} for n in range(30)], cluster="group")
        def clustered(): pass
    """)
    results = project.run()["results"]
    for rate in (result["pass_rate"] for result in results):
        assert rate["low"] < 0.5
        assert (rate["high"], rate["stderr"]) == (1, None)
    assert results[0]["metrics"]["latency"]["low"] is None
    assert "too few" in project.cli("show").stdout


def test_a_missing_metric_is_not_zero_and_suites_are_totalled(project):
    project.eval("""
        @tk.eval(cases=[{"n": n} for n in (1, 2, 3, None)], suite="speed")
        def demo(n): tk.metric("latency", n, unit="s", better="lower")
    """)
    latency = project.run()["results"][0]["metrics"]["latency"]
    assert [latency[key] for key in ("mean", "low", "missing", "unit", "better")] == [2, None, 1, "s", "lower"]
    assert "speed" in project.cli("show").stdout


CLASSIFIER = """
@tk.eval(cases=[{"id": n, "label": "rare" if n < 5 else "usual"} for n in range(100)], fail_under={"f1": 0.8})
def demo(id):
    assert id not in BROKEN
    return "usual"

demo.score(lambda output, label: output == label, name="right")

@demo.aggregate
def quality(output, label):
    return tk.scorers.classification(output, label)

@demo.aggregate
def share_passed(trials):
    return sum(trial.status == "passed" for trial in trials) / len(trials)
"""


def test_macro_f1_shows_a_classifier_that_always_says_the_same(project):
    project.eval("BROKEN = []" + CLASSIFIER)
    (result,) = project.run(code=1)["results"]
    f1 = result["aggregates"]["f1"]
    assert f1["mean"] == pytest.approx(0.95 / 1.95)
    assert f1["low"] < f1["mean"] < f1["high"]
    assert result["aggregates"]["share_passed"]["mean"] == 0.95
    assert result["details"]["confusion"]["rare"]["usual"] == 5
    assert "confusion" in project.cli("show").stdout


def test_an_aggregate_that_lacks_trials_or_raises_gives_no_verdict(project):
    project.eval("BROKEN = [7]" + CLASSIFIER)
    assert project.run("--fail-under", "f1=0.1", code=3)["results"][0]["aggregates"]["f1"]["missing"] == 1
    project.eval("""
        import threading

        @tk.eval(timeout=2)
        def demo(): pass

        @demo.aggregate
        def ratio(trials): return 1 / 0

        @demo.aggregate
        def stuck(trials): threading.Event().wait()
    """)
    raised, overdue, ungated = project.run("--fail-under", "ratio=0.5", code=3)["reasons"]
    assert "ZeroDivisionError" in raised and overdue.endswith('"stuck" did not return within the timeout, 2 s')
    assert ungated == "demo: ratio needs 0.5, and no aggregate has given it a value"
