"""`holdout=`: the split, and what summaries and comparisons make of it."""

import json
from types import SimpleNamespace

import pytest
from support.in_process import printed

import trialkit as tk
from trialkit.analysis.holdout import is_held_out
from trialkit.errors import UsageError
from trialkit.records.cases import Case

IDS = [f"c{number}" for number in range(100)]


def held_out(ids, holdout=0.3):
    options = SimpleNamespace(holdout=holdout, cluster=None)
    return {id for id in ids if is_held_out(Case(id, "digest", {}), options)}


HELD_OUT = held_out(IDS)
DEVELOPMENT = set(IDS) - HELD_OUT


def make_eval(passing_by_prompt):
    @tk.eval(cases=[{"id": id} for id in IDS], matrix={"prompt": list(passing_by_prompt)}, holdout=0.3)
    def quiz(case, prompt):
        return case["id"] in passing_by_prompt[prompt]

    @quiz.score
    def correct(output):
        return output

    return quiz


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return lambda passing, **options: tk.run(make_eval({"only": passing}), **options)


def test_the_split_has_the_share_and_never_moves():
    many = held_out(f"c{number}" for number in range(10_000))
    assert 2850 < len(many) < 3150
    assert many & set(IDS) == HELD_OUT
    assert held_out(IDS, 0.5) > HELD_OUT
    assert held_out(IDS, None) == set()
    assert sorted(held_out(IDS[:12])) == ["c1", "c10", "c11", "c2", "c3", "c4", "c6", "c7", "c9"]


def test_a_cluster_and_identical_cases_stay_together():
    by_topic = SimpleNamespace(holdout=0.5, cluster="topic")
    by_id = SimpleNamespace(holdout=0.5, cluster=None)
    for name in map(str, range(20)):
        assert len({is_held_out(Case(id, id, {"topic": name}), by_topic) for id in IDS}) == 1
        assert len({is_held_out(Case(id, name, {}), by_id) for id in (name, f"{name}-2", f"{name}-3")}) == 1


@pytest.mark.parametrize("holdout", [1, 30, -0.1, "30%", True, float("nan")])
def test_a_bad_share_is_refused(holdout):
    with pytest.raises(UsageError, match="holdout= is a share"):
        tk.eval(holdout=holdout)(test_a_bad_share_is_refused)


def test_a_summary_shows_both_parts_and_warns_of_a_gap(run, project):
    run(DEVELOPMENT)
    summary = json.loads(printed(project, "show", "--json"))
    parts = [(part["part"], part["cases"], part["pass_rate"]["mean"]) for part in summary["results"][0]["parts"]]
    assert parts == [("development", len(DEVELOPMENT), 1), ("held-out", len(HELD_OUT), 0)]
    assert "only 0" in summary["warnings"][0]
    assert "Development and held-out cases" in printed(project, "show")


def test_a_memorised_gain_is_not_called_better(run, project):
    comparison = tk.compare(run(set()), run(DEVELOPMENT))
    assert comparison.verdict == "inconclusive"
    assert {difference.verdict for difference in comparison.comparisons} == {"inconclusive"}
    [parts] = comparison.parts
    assert (parts.development.verdict, parts.held_out.diff, parts.held_out.n) == ("better", 0, len(HELD_OUT))
    assert "appears only in the development part" in comparison.warnings[0]
    assert "head is better" not in printed(project, "compare", "last~1", "last")
    assert not tk.compare("last~1", "last", fail_on="inconclusive")


def test_a_real_gain_is_better(run):
    comparison = tk.compare(run(set()), run(set(IDS)))
    assert (comparison.verdict, comparison.warnings) == ("better", [])


def test_a_gain_does_not_hide_a_drop_on_the_held_out_cases(run):
    comparison = tk.compare(run(HELD_OUT), run(DEVELOPMENT))
    assert (comparison.verdict, comparison.status) == ("worse", "failed")
    assert "worse on the held-out cases" in comparison.reasons[0]


def test_running_one_part_proves_a_gain_only_if_it_is_the_held_out_one(run):
    development = tk.compare(run(set(), part="development"), run(set(IDS), part="development"))
    assert (development.verdict, development.comparisons[0].n) == ("inconclusive", len(DEVELOPMENT))
    assert "no held-out case was compared" in development.warnings[0]
    unseen = tk.compare(run(set(), part="held-out"), run(set(IDS), part="held-out"))
    assert (unseen.verdict, unseen.comparisons[0].n) == ("better", len(HELD_OUT))


def test_a_ranking_does_not_put_a_memorised_variant_above_the_rest(run):
    comparison = tk.compare(tk.run(make_eval({"memorised": DEVELOPMENT, "plain": set(), "real": set(IDS)})))
    ranks = {entry.label: entry.rank for entry in comparison.rankings[0].entrants}
    assert ranks == {"prompt=real": 1, "prompt=memorised": 2, "prompt=plain": 2}
