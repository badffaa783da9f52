import csv
import math

import pytest
from support.published import reference

from trialkit.stats.judges import estimate_corrected_rate, measure_agreement


def test_the_nine_llmbar_kappas(shared):
    with (shared / "data/llmbar-judges/verdicts.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    published = reference(shared, "llmbar-judges")
    assert len(published) == 9
    for each in published:
        own = [row for row in rows if (row["set"], row["judge"]) == (each["set"], each["judge"])]
        found = measure_agreement((row["human"], row["verdict"] or None) for row in own)
        assert found[:3] == pytest.approx((each["n"], each["agree"], each["kappa"]))
        assert [[found.confusion[manual].get(judge, 0) for judge in "12"] for manual in "12"] == each["confusion"]


def test_kappa_needs_two_labels():
    assert measure_agreement([]).kappa is None
    assert measure_agreement([(True, True)] * 5).kappa is None


def test_a_lenient_judge_is_corrected():
    pairs = [(True, True)] * 12 + [(False, True)] * 12 + [(False, False)] * 4
    found = estimate_corrected_rate(pairs, judge_passes=800, trials=1000)
    stderr = math.sqrt(0.64 * 0.25 / 26 + 0.04 * 0.09 / 6 + 0.16 * 0.16 / 1000)
    assert found == pytest.approx((0.42, 0.42 - 2.05183 * stderr, 0.42 + 2.05183 * stderr, stderr, 28), abs=1e-6)
    assert estimate_corrected_rate(pairs[:1], 800, 1000) is None
