from collections import Counter
from heapq import merge
from itertools import islice, product

from msgspec.structs import replace

from trialkit.analysis.sampling import _shuffled, hide_verdicts
from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo
from trialkit.records.trials import Job


def order(name, cases, repeats=1):
    return ((place.position, repeat) for _, place, repeat in _shuffled(EvalInfo(name, "", cases, [{}], repeats), 0, 0))


def test_the_order_has_each_trial_once_is_drawn_lazily_and_never_changes():
    assert sorted(order("a", 50, 3)) == list(product(range(50), range(3)))
    assert [position for position, _ in islice(order("a", 10**9), 3)] == [138150860, 862729556, 405427202]


def test_every_order_of_two_evals_trials_is_as_likely():
    def merged(seed):
        infos = EvalInfo(f"a{seed}", "", 2, [{}]), EvalInfo(f"b{seed}", "", 1, [{}])
        return tuple(place for _, place, _ in merge(*(_shuffled(info, at, 0) for at, info in enumerate(infos))))

    counts = Counter(map(merged, range(3000)))
    assert len(counts) == 6
    assert all(430 < count < 570 for count in counts.values())


def test_a_blind_reviewer_is_not_shown_a_benchmarks_reward():
    trial = Job("id", "task", Case("case", "", {}), {}, 0).new_trial()
    trial = replace(trial, output={"summary": "Done.", "verifier": {"reward": 1}})
    assert hide_verdicts(trial, EvalInfo("task", "", 1, [{}], sandbox="local")).output == {"summary": "Done."}
