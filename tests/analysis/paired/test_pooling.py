"""Evals are also tested together, and a comparison in which nothing passes has no verdict."""

import pytest
from support.comparing import Lab, scripted

from trialkit.views.markdown import comparison_markdown


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "lab")


def one_case_evals(ends, suite=""):
    return [scripted(end, name=f"{suite}e{at}", suite=suite) for at, end in enumerate(ends)]


def test_twelve_evals_of_one_case_that_all_break_are_worse(lab):
    found = lab.compare(lab.run(*one_case_evals("P" * 12)), lab.run(*one_case_evals("F" * 12)))
    assert (found.exit_code, found.verdict) == (1, "worse")
    (pooled,) = found.pooled
    assert (pooled.evals, pooled.diff, pooled.p_adjusted) == (12, -1, pytest.approx(2 / 2**12))
    assert "over 12 evals together" in comparison_markdown(found)


def test_a_suite_that_breaks_is_not_offset_by_another_that_improves(lab):
    base = lab.run(*one_case_evals("P" * 9, "refunds"), *one_case_evals("F" * 9, "search"))
    head = lab.run(*one_case_evals("F" * 9, "refunds"), *one_case_evals("P" * 9, "search"))
    found = lab.compare(base, head)
    assert found.exit_code == 1
    assert {each.suite: each.verdict for each in found.pooled} == {
        "": "inconclusive",
        "refunds": "worse",
        "search": "better",
    }


def test_a_few_flips_are_not_worse(lab):
    assert lab.compare(lab.run(*one_case_evals("P" * 12)), lab.run(*one_case_evals("FFF" + "P" * 9))).exit_code == 0


def test_outages_that_could_tip_the_pooled_test_give_no_verdict(lab):
    base, head = lab.run(*one_case_evals(["PP"] * 6)), lab.run(*one_case_evals(["PO"] * 6))
    assert lab.compare(base, head, max_errors=12).exit_code == 3


def test_a_case_counts_once_over_its_variants(lab):
    def run(end):
        variants = dict.fromkeys("abcdef", end)
        return lab.run(scripted(variants, name="one"), scripted(variants, name="two"))

    assert lab.compare(run("P"), run("F")).pooled[0].p == 0.5


def test_no_pass_on_either_side_is_no_verdict(lab):
    found = lab.compare("FFFF", "FFFF")
    assert (found.exit_code, found.verdict) == (3, "inconclusive")
    assert lab.compare({"a": "FF", "b": "FF", "c": "FF"}).exit_code == 3
    assert lab.compare({"a": "FF", "b": "FF", "c": "PP"}).warnings == []


def test_one_eval_with_no_pass_among_several_is_a_warning(lab):
    found = lab.compare(lab.run(*one_case_evals(["FF", "PP"])), lab.run(*one_case_evals(["FF", "PP"])))
    assert found.exit_code == 0
    assert "e0: no case passes on either side" in found.warnings[0]
    assert "### Warnings" in comparison_markdown(found)


def test_a_comparison_that_leaves_most_cases_out_as_edited_is_no_verdict(lab):
    head = scripted("FFFFPP", fields=lambda n: {"expected": "new"} if n < 4 else {})
    found = lab.compare("PPPPPP", lab.run(head))
    assert found.exit_code == 3
    assert "most cases (4) were edited" in found.reasons[0]
