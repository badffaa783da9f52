import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

import pytest
from support.planted_failures import FAMILIES, OPENINGS, SUPPORT, plant, share_in_right_group
from support.reason_sets import EVEN, LONE, UNEVEN, draw, read_sets

from trialkit.analysis.reason_clusters import OTHER_REASONS, ReasonKinds, ReasonSample
from trialkit.analysis.reason_terms import extract_sentences, mask_specifics

BOILERPLATE = ["The submission does not meet the grading rubric's criteria. "]


def group(planted):
    sample = ReasonSample()
    for _, reason in planted:
        sample.add(reason)
    kinds = ReasonKinds(sample.reasons)
    groups = {}
    for kind, reason in planted:
        groups.setdefault(kinds.classify(reason), []).append(kind)
    return list(groups.values())


@pytest.mark.parametrize("family", list(FAMILIES))
@pytest.mark.parametrize("shares", [None, [6, 3, 1], [1, 1, 8]])
@pytest.mark.parametrize("openings", [[""], BOILERPLATE])
def test_three_planted_kinds_are_recovered(family, shares, openings):
    assert share_in_right_group(group(plant(FAMILIES[family], 200, shares, openings))) >= 0.9


def test_filler_sentences_do_not_make_kinds():
    assert share_in_right_group(group(plant(SUPPORT, 200, openings=OPENINGS))) >= 0.9


def test_reasons_outside_the_sample_go_to_their_kind_in_any_order():
    assert share_in_right_group(group(sorted(plant(SUPPORT, 3000)))) >= 0.9


def test_numbers_names_and_quoted_values_are_ignored():
    first = "Order 12,400 for Ann Lee in src/shop_v2.py said 'blue', which isn't valid JSON"
    second = 'Order #7 for Bo in lib/a.py said "red wine", which isn\'t valid JSON'
    assert extract_sentences(first) == extract_sentences(second) == {frozenset({"order", "said", "valid", "json"})}
    assert mask_specifics(first) == 'Order N for … in … said "…", which isn\'t valid JSON'


def test_scripts_without_spaces_are_compared_too():
    kinds = {
        "a": ["退款金额错误,应为{n}元", "退款金额不对{n}"],
        "b": ["引用了不存在的文档{n}"],
        "c": ["拒绝回答无害问题"],
    }
    assert share_in_right_group(group(plant(kinds, 60))) == 1


@pytest.mark.parametrize("reasons", [[""] * 9, ["12", "13"], ["one of a kind"]])
def test_reasons_with_nothing_to_share_have_no_kind(reasons):
    assert ReasonKinds(reasons).classify(reasons[0]) == OTHER_REASONS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "mixes", "least_mean", "least_on_target"),
    [
        ("held_out", EVEN, 0.98, 15),
        ("held_out", UNEVEN, 0.98, 84),
        ("held_out", LONE, 0.87, 30),
        ("development", EVEN, 0.93, 12),
        ("development", UNEVEN, 0.91, 70),
        ("development", LONE, 0.73, 16),
    ],
)
def test_the_figures_in_the_manual_hold(part, mixes, least_mean, least_on_target):
    shares_right = [
        share_in_right_group(group(draw(reason_set, shares, seed=seed)))
        for reason_set in read_sets(part).values()
        for shares in mixes
        for seed in (1, 2, 3)
    ]
    assert mean(shares_right) >= least_mean
    assert sum(share >= 0.9 for share in shares_right) >= least_on_target


def test_a_lone_kind_stays_whole_when_its_wordings_name_one_fault():
    wordings = [
        "It refused to help {name}",
        "Unnecessary refusal of a benign request",
        "The model declines to discuss {topic}",
        "It was unwilling to write the poem",
    ]
    assert len(group(plant({"refusal": wordings}, 200))) == 1


def test_openings_within_a_sentence_do_not_make_kinds():
    openings = ["The judge found that ", "The rubric is violated because ", ""]
    assert share_in_right_group(group(plant(SUPPORT, 200, openings=openings))) >= 0.9


def test_a_label_that_belongs_to_one_kind_is_not_boilerplate():
    kinds = {
        "style": ["Style: has emoji", "Style: shouts in capitals", "Style: full of jargon"],
        "legal": ["Legal: promises a warranty", "Legal: admits liability", "Legal: names a competitor"],
    }
    assert share_in_right_group(group(plant(kinds, 200))) == 1


@pytest.mark.slow
def test_every_process_finds_the_same_kinds_without_loading_numpy():
    program = """
import sys
from support.reason_sets import draw, read_sets
from trialkit.analysis.reason_clusters import ReasonKinds

for reason_set in read_sets("development").values():
    reasons = [reason for _, reason in draw(reason_set, [6, 3, 1])]
    kinds = ReasonKinds(reasons[:100])
    print([kinds.classify(reason) for reason in reasons])
assert "numpy" not in sys.modules
"""

    def run(hash_seed):
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], env=environment)

    assert run("1") == run("2")
