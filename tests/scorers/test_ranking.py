from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import pytest

from trialkit.scorers import average_precision, citations, ndcg, precision_at_k, recall_at_k, reciprocal_rank

SCORERS = [average_precision, ndcg, precision_at_k, recall_at_k, reciprocal_rank]


def read_by_topic(path, value_column):
    topics = defaultdict(dict)
    for cells in map(str.split, path.read_text().splitlines()):
        topics[cells[0]][cells[2]] = float(cells[value_column])
    return topics


@pytest.mark.parametrize(
    ("qrels", "published", "level"), [("qrels.test", "out.test.aq", None), ("qrels.rel_level", "out.test.aql", 2)]
)
@pytest.mark.slow
def test_the_scores_equal_trec_evals(shared, qrels, published, level):
    folder = shared / "data/retrieval"
    retrieved = read_by_topic(folder / "results.test", 4)
    relevant = read_by_topic(folder / qrels, 3)
    measures = {"ndcg": ndcg}
    for name, scorer in {
        "map": average_precision,
        "recip_rank": reciprocal_rank,
        "set_P": precision_at_k,
        "set_recall": recall_at_k,
    }.items():
        measures[name] = partial(scorer, min_grade=level)
    for k in (5, 10, 15, 20, 30, 100, 200, 500, 1000):
        measures[f"ndcg_cut_{k}"] = partial(ndcg, k=k)
        for name, scorer in {"P": precision_at_k, "recall": recall_at_k, "map_cut": average_precision}.items():
            measures[f"{name}_{k}"] = partial(scorer, k=k, min_grade=level)

    checked = 0
    for name, topic, value in map(str.split, (folder / published).read_text().splitlines()):
        if name in measures and topic != "all":
            assert f"{measures[name](retrieved[topic], relevant[topic]).value:.4f}" == value, (name, topic)
            checked += 1
    assert checked == 3 * len(measures)


@pytest.mark.parametrize("scorer", SCORERS)
def test_forms_of_ids_and_empty_retrievals(scorer):
    assert scorer([{"id": 7}, SimpleNamespace(id="b")], ["7", "b"]).value == 1
    assert scorer([], ["a"]).value == scorer(None, "a", 3).value == scorer(["a"], {"a": 0}).value == 0


def test_a_repeated_document_gains_nothing():
    assert [scorer(["a", "a"], ["a", "b"]).value for scorer in (recall_at_k, precision_at_k, average_precision)] == [
        0.5
    ] * 3
    assert (
        recall_at_k(["x", "a"], ["a", "b"]).reason
        == '1 of 2 relevant documents in the top 2, at ranks [2]; missing ["b"]'
    )


@pytest.mark.parametrize(
    "arguments",
    [
        (["a"], []),
        (["a"], None),
        (["a"], "a, b"),
        ("a", ["a"]),
        ({"a"}, ["a"]),
        ([None], [None]),
        (["a"], {"a": "high"}),
        (["a"], ["a"], 0),
    ],
)
def test_unusable_arguments_raise(arguments):
    with pytest.raises(ValueError, match=r"relevant|retrieved|document|k is"):
        recall_at_k(*arguments)


@pytest.mark.parametrize(
    ("output", "options", "passes"),
    [
        ("Yes [a]. No [^b], [a, b].", {}, True),
        ("See [the policy](a), and `items[0]`.", {}, True),
        ("Yes [a]. No [c].", {}, False),
        ("Yes [a; c].", {}, False),
        ("Yes.", {}, False),
        ("<think>[a]</think>Yes.", {}, False),
        (None, {}, False),
        (["b"], {}, True),
        ("Yes [2].", {"numbered": True}, True),
        ("Yes [3].", {"numbered": True}, False),
        ("Yes (source: a).", {"pattern": r"\(source: (\w+)\)"}, True),
    ],
)
def test_citations(output, options, passes):
    assert citations(output, ["a", "b"], **options).value is passes
