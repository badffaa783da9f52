import pytest
from support.comparing import Lab, entry, scripted
from support.provider import Say

import trialkit as tk

ENDS = {"weak": "P" * 5 + "F" * 25, "good": "P" * 27 + "FFF", "best": "P" * 29 + "F"}


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def places(comparison):
    return [(each.rank, each.label, each.tied_with) for each in comparison.rankings[0].entrants]


def test_variants_tie_where_the_data_cannot_tell(lab):
    run = lab.run(ENDS)
    found = lab.compare(run, by="model")
    assert places(found) == [
        (1, "model=best", ["model=good"]),
        (1, "model=good", ["model=best"]),
        (3, "model=weak", []),
    ]
    assert found.ranked and sum(each.gated for each in found.comparisons) == 3
    assert lab.compare(run) == found


def test_a_ranking_gates_only_when_asked(lab):
    run = lab.run(dict(reversed(ENDS.items())))
    assert [lab.compare(run, fail_on=rule).exit_code for rule in ([], "worse")] == [0, 1]


def test_of_two_variants_the_first_is_the_base(lab):
    run = lab.run({"best": ENDS["best"], "weak": ENDS["weak"]})
    found = lab.compare(run, by="model")
    assert (found.exit_code, entry(found).base_variant, entry(found).diff) == (1, {"model": "best"}, -0.8)
    assert lab.compare(run, rank=True).exit_code == 0
    with pytest.raises(tk.UsageError, match='Did you mean "model"'):
        lab.compare(run, by="modle")
    with pytest.raises(tk.UsageError, match="only one variant"):
        lab.compare("PP")


def test_other_axes_are_held_equal(lab):
    @tk.eval(matrix={"model": ["a", "b"], "heat": [0, 1]})
    def grid(model, heat):
        pass

    pairs = [(d.base_variant, d.head_variant) for d in lab.compare(grid, by="model").comparisons]
    assert pairs == [({"model": "a", "heat": heat}, {"model": "b", "heat": heat}) for heat in (0, 1)]


def test_runs_rank_on_the_cases_that_they_share(lab):
    found = lab.compare(ENDS["weak"], ENDS["best"], "PPPPP")
    assert [each.rank for each in found.rankings[0].entrants] == [1, 1, 2] and "not all ran the same" in found.lost[0]
    apart = lab.compare("PP", "PF", scripted("PP", name="other"))
    assert apart.exit_code == 3 and "no case in common" in apart.reasons[0]


def test_folders_of_results_by_glob(lab):
    for name, ends in ENDS.items():
        Lab(lab.root / f"method-{name}").run(ends)
    found = tk.compare(lab.root / "method-*/.trialkit", config=lab.config)
    assert [(rank, label.split("/")[-2]) for rank, label, _ in places(found)] == [
        (1, "method-best"),
        (1, "method-good"),
        (3, "method-weak"),
    ]
    with pytest.raises(tk.UsageError, match="nothing matches"):
        tk.compare("nowhere-*", config=lab.config)


@pytest.mark.slow
def test_cost_and_tokens_stand_beside_quality(lab, provider):
    tokens = {"cheap": 10, "wasteful": 1000, "strong": 100}
    provider.answer = lambda seen: Say("ok", input=tokens[seen.text], output=0)

    @tk.eval(cases=[{"id": n, "n": n} for n in range(4)], matrix={"prompt": list(tokens)})
    async def ask(n, prompt):
        await tk.model("openai/gpt-4o-mini").chat(prompt)
        assert prompt == "strong" or n

    entrants = {each.variant["prompt"]: each for each in lab.compare(ask).rankings[0].entrants}
    assert {name: each.tokens for name, each in entrants.items()} == tokens
    assert entrants["strong"].cost.usd == pytest.approx(10 * entrants["cheap"].cost.usd)
    assert {name for name, each in entrants.items() if {"cost", "tokens"} & set(each.unbeaten)} == {"cheap", "strong"}
