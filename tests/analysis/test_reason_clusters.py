import pytest
from support.planted_failures import FAMILIES, OPENINGS, SUPPORT, plant, share_in_right_group

from trialkit.analysis.reason_clusters import OTHER_REASONS, ReasonKinds, ReasonSample
from trialkit.analysis.reason_terms import extract_terms, mask_specifics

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


@pytest.mark.parametrize("family", ["support", "terse", "similar"])
@pytest.mark.parametrize("shares", [None, [6, 3, 1], [1, 1, 8]])
@pytest.mark.parametrize("openings", [[""], BOILERPLATE])
def test_three_planted_kinds_are_recovered(family, shares, openings):
    assert share_in_right_group(group(plant(FAMILIES[family], 200, shares, openings))) >= 0.9


def test_filler_sentences_do_not_make_kinds():
    assert share_in_right_group(group(plant(SUPPORT, 200, openings=OPENINGS))) >= 0.9


def test_a_paraphrase_with_other_words_costs_only_its_own_trials():
    assert share_in_right_group(group(plant(FAMILIES["agent"], 200))) >= 0.8


def test_reasons_outside_the_sample_go_to_their_kind_in_any_order():
    assert share_in_right_group(group(sorted(plant(SUPPORT, 3000)))) >= 0.9


def test_numbers_names_and_quoted_values_are_ignored():
    first = "Order 12,400 for Ann Lee in src/shop_v2.py said 'blue', which isn't valid JSON"
    second = 'Order #7 for Bo in lib/a.py said "red wine", which isn\'t valid JSON'
    assert extract_terms(first) == extract_terms(second) == {"order", "said", "valid", "json"}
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
