"""A short run of bench/simulate.py, on the scenarios that are hardest for each rule."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

simulate = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "bench/simulate.py")))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("figure", simulate.FIGURES, ids=lambda figure: figure.names[0])
@pytest.mark.parametrize("scenario", [(10, 5, 0.99, "varied"), (100, 2, 0.5, "alike"), (100, 1, 0.8, "clustered")])
def test_false_alarms_and_coverage(figure, scenario, rng):
    shares = figure.measure(simulate.World(simulate.Scenario(*scenario), 400, rng))
    assert [figure.met(share, 400) for share in shares] == [True] * len(figure.names)


@pytest.mark.parametrize(("evals", "cases", "suites"), [(40, 1, 3), (2, 30, 1)])
def test_pooling_evals_keeps_false_alarms_rare(evals, cases, suites, rng):
    scenario = simulate.Scenario(cases, 2, 0.5, "alike")
    assert max(simulate.several_evals_false_alarms(evals, scenario, suites, 400, rng)) <= 0.05


def test_wilson_covers_on_average():
    assert simulate.wilson_coverage(10).mean() >= 0.93


def test_confirming_catches_what_the_test_misses(rng):
    assert simulate.breakage_caught(200, rng, confirm=True) >= 0.95
    assert simulate.breakage_caught(200, rng, confirm=False) < 0.2


def test_a_corrected_judge_covers(rng):
    assert simulate.judge_coverage(30, 0.8, 0.9, 500, rng) >= 0.93
