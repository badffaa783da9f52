"""How often the product's own statistics are wrong on evals whose truth is known: `python -m bench.simulate`.

Each figure is screened over every scenario. The worst few then run again, longer and on fresh draws, since the worst
of many short runs is mostly bad luck.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from trialkit.stats.bootstrap import bootstrap_mean
from trialkit.stats.confirming import classify_rounds, rounds_to_confirm
from trialkit.stats.intervals import mean_interval
from trialkit.stats.judges import estimate_corrected_rate
from trialkit.stats.paired import holm_adjust, paired_difference, paired_test
from trialkit.stats.pooled import adjust_pooled
from trialkit.stats.sequential import Evidence
from trialkit.stats.verdicts import decide_verdict

SEED = 1
CASES = (10, 30, 100, 300, 1000)
REPEATS = (1, 2, 5)
RATES = (0.5, 0.8, 0.95, 0.99)
SHAPES = ("alike", "varied", "clustered")
BROKEN_SHARE = 0.1


class Scenario(NamedTuple):
    cases: int
    repeats: int
    rate: float
    shape: str

    def __str__(self) -> str:
        return f"{self.cases} {self.shape} cases × {self.repeats}, rate {self.rate}"


class World:
    """Many evals of one scenario, a row each. Every case has its own chance of passing, whose mean is the rate."""

    def __init__(self, scenario: Scenario, draws: int, rng: np.random.Generator) -> None:
        self.scenario, self.rng, self.draws = scenario, rng, draws
        cases, _, rate, shape = scenario
        self.sizes = np.resize([1, 2, 3, 4, 10], cases // 4) if shape == "clustered" else np.ones(cases, int)
        self.sizes[-1] += cases - self.sizes.sum()
        self.starts = np.cumsum(self.sizes) - self.sizes
        each = (draws, len(self.sizes))
        by_unit = np.full(each, rate) if shape == "alike" else rng.beta(rate, 1 - rate, each)
        self.chances = np.repeat(by_unit, self.sizes, axis=1)

    def run(self, broken_share: float = 0) -> np.ndarray:
        """Each case's passes, with that share of the units broken outright."""
        works = np.repeat(self.rng.random((self.draws, len(self.sizes))) >= broken_share, self.sizes, axis=1)
        return self.rng.binomial(self.scenario.repeats, self.chances) * works

    def units(self, passes: np.ndarray) -> Iterator[list[tuple[float, int]]]:
        sizes = self.sizes.tolist()
        for totals in np.add.reduceat(passes, self.starts, axis=1) / self.scenario.repeats:
            yield list(zip(totals.tolist(), sizes, strict=True))


def called_worse(units) -> bool:
    p = paired_test(units)
    return (
        p < 0.5 and decide_verdict(paired_difference(units), p) == "worse"
    )  # The interval is slow, and moot at such a p.


def any_confirmed(base: np.ndarray, head: np.ndarray, rng: np.random.Generator) -> bool:
    """Run the regressed cases, which have these chances of passing, again."""
    needed = rounds_to_confirm(len(base))
    # Cases where base fails a round are flaky, and leaving them out saves most of the time.
    passed = rng.random((len(base), needed, 2)) < np.stack([base, head], axis=1)[:, None]
    return any(
        classify_rounds(rounds, needed) == "confirmed" for rounds in passed[passed[:, :, 0].all(axis=1)].tolist()
    )


def stopped_early(units, rng: np.random.Generator) -> str | None:
    evidence = Evidence()
    for difference in rng.permutation([total / size for total, size in units if total]).tolist():
        evidence = evidence.after(difference)
        if decision := evidence.decision():
            return decision
    return None


def false_alarms(world: World) -> np.ndarray:
    """The share called worse by the plain gate, with confirming, with early stopping, and with both."""
    change = world.run() - world.run()
    alarms = []
    for units, changed, chances in zip(world.units(change), change, world.chances, strict=True):
        plain, decision, fell = called_worse(units), stopped_early(units, world.rng), chances[changed < 0]
        early = decision == "worse" if decision else plain
        confirmed = any_confirmed(fell, fell, world.rng)
        alarms.append((plain, plain or confirmed, early, early or confirmed))
    return np.mean(alarms, axis=0)


def several_evals_false_alarms(
    evals: int, scenario: Scenario, suites: int, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """The share of unchanged projects called worse by the evals' own tests, and by those and the pooled tests."""
    worlds = [World(scenario, draws, rng) for _ in range(evals)]
    alarms = []
    for by_eval in zip(*(world.units(world.run() - world.run()) for world in worlds), strict=True):
        groups = [by_eval]
        if 1 < suites <= evals // 2:
            groups += [by_eval[suite::suites] for suite in range(suites)]
        pools = [[unit for units in group for unit in units] for group in groups]

        p_values = [paired_test(units) for units in by_eval]
        changed_units = [sum(total != 0 for total, _ in units) for units in by_eval]
        single_tests = list(zip(p_values, changed_units, strict=True))
        pooled_p_values = adjust_pooled([paired_test(units) for units in pools], single_tests)

        alone = any_worse(by_eval, holm_adjust(p_values))
        alarms.append((alone, alone or any_worse(pools, pooled_p_values)))
    return np.mean(alarms, axis=0)


def any_worse(tests, p_values: Sequence[float]) -> bool:
    both = zip(tests, p_values, strict=True)
    return any(p < 0.5 and decide_verdict(paired_difference(units), p) == "worse" for units, p in both)


def report_several_evals(rng: np.random.Generator, again: int = 6000) -> bool:
    """Projects of 2 to 40 evals with up to 400 cases in all, in one suite or three."""
    projects = [
        (evals, Scenario(cases, repeats, rate, "alike"), suites)
        for evals, cases, repeats, rate, suites in product((2, 12, 40), (1, 10, 30, 200), (1, 2), (0.5, 0.9), (1, 3))
        if evals * cases <= 400 and suites <= evals // 2
    ]
    screened = {each: several_evals_false_alarms(*each, 400, rng) for each in projects}
    suspects = sorted(screened, key=lambda each: -screened[each][1])[:6]
    rerun = np.array([several_evals_false_alarms(*each, again, rng) for each in suspects])
    means = np.mean(list(screened.values()), axis=0)
    for name, mean, shares in zip(("their own tests", "with pooled tests"), means, rerun.T, strict=True):
        worst = shown(shares.max(), again)
        print(f"false alarms, {len(projects)} projects of several evals, {name}: mean {mean:.1%}, worst {worst}")
    return rerun.max() <= 0.05


def covers(interval, truth: float) -> bool:
    return interval.low <= truth <= interval.high


def mean_coverage(world: World) -> list[float]:
    return [np.mean([covers(mean_interval(units, False), world.scenario.rate) for units in world.units(world.run())])]


def difference_coverage(world: World, broken_share: float = 0) -> list[float]:
    change, truth = world.run(broken_share) - world.run(), -broken_share * world.scenario.rate
    return [np.mean([covers(paired_difference(units), truth) for units in world.units(change)])]


def wilson_coverage(cases: int) -> np.ndarray:
    """Exact, at each rate from 0.5 to 0.99."""
    from scipy.stats import binom

    ends = np.array([mean_interval([(1, 1)] * k + [(0, 1)] * (cases - k), True)[1:3] for k in range(cases + 1)])
    rates = np.linspace(0.5, 0.99, 491)[:, None]
    return (binom.pmf(np.arange(cases + 1), cases, rates) * ((ends[:, 0] <= rates) & (rates <= ends[:, 1]))).sum(axis=1)


def breakage_caught(draws: int, rng: np.random.Generator, *, confirm: bool) -> float:
    """200 cases, of which 40 are coin tosses, so that 10% flip between runs. Head breaks 3 steady ones."""
    base = np.array([1.0] * 160 + [0.5] * 40)
    head = np.concatenate([np.zeros(3), base[3:]])
    caught = 0
    for change in rng.binomial(1, head, (draws, 200)) - rng.binomial(1, base, (draws, 200)):
        worse = called_worse([(total, 1) for total in change.tolist()])
        caught += worse or (confirm and any_confirmed(base[change < 0], head[change < 0], rng))
    return caught / draws


def judge_coverage(graded: int, rate: float, accuracy: float, draws: int, rng: np.random.Generator) -> float:
    """A judge that is right with this chance grades 1,000 trials, and `graded` of them get a manual grade."""
    truth = rng.random((draws, 1000)) < rate
    judged = truth == (rng.random(truth.shape) < accuracy)
    rows = zip(truth[:, :graded].tolist(), judged[:, :graded].tolist(), judged.sum(axis=1).tolist(), strict=True)
    return np.mean(
        [covers(estimate_corrected_rate(zip(m, j, strict=True), passes, 1000), rate) for m, j, passes in rows]
    )


def bootstrap_coverage(cases: int, draws: int, rng: np.random.Generator) -> float:
    """The mean of a skewed metric, such as latency: log-normal with σ = 1."""
    ends = (bootstrap_mean(row) for row in rng.lognormal(size=(draws, cases)).tolist())
    return np.mean([low <= math.exp(0.5) <= high for low, high, _ in ends])


class Figure(NamedTuple):
    names: tuple[str, ...]
    measure: Callable[[World], Sequence[float]]
    suspects: int = 2
    at_most: float = 1
    at_least: float = 0

    def met(self, share: float, draws: int) -> bool:
        """Within two standard errors of the simulation."""
        slack = 2 * error(share, draws)
        return self.at_least - slack <= share <= self.at_most + slack


GATES = ("plain gate", "confirming", "--until-decided", "both")
FIGURES = (
    Figure(tuple(f"false alarms, {gate}" for gate in GATES), false_alarms, suspects=6, at_most=0.05),
    Figure(("coverage, mean",), mean_coverage, at_least=0.93),
    Figure(("coverage, difference with no change",), difference_coverage, at_least=0.93),
    Figure(("coverage, difference with 10% broken",), lambda w: difference_coverage(w, BROKEN_SHARE), at_least=0.93),
)


def error(share: float, draws: int) -> float:
    return math.sqrt(share * (1 - share) / draws)


def shown(share: float, draws: int) -> str:
    return f"{share:.1%} ± {error(share, draws):.1%}"


def report(figure: Figure, rng: np.random.Generator, again: int = 6000) -> bool:
    scenarios = [Scenario(*values) for values in product(CASES, REPEATS, RATES, SHAPES)]
    screened = {each: figure.measure(World(each, 400 if each.cases <= 100 else 150, rng)) for each in scenarios}
    sign = -1 if figure.at_least else 1
    suspects = sorted(screened, key=lambda each: -sign * sum(screened[each]))[: figure.suspects]
    rerun = [figure.measure(World(each, again, rng)) for each in suspects]
    means = np.mean(list(screened.values()), axis=0)
    for name, mean, shares in zip(figure.names, means, np.transpose(rerun), strict=True):
        worst = np.argmax(sign * shares)
        print(f"{name}: mean {mean:.1%}, worst {shown(shares[worst], again)} ({suspects[worst]})")
    return all(figure.met(share, again) for share in np.ravel(rerun))


def main() -> int:
    rng = np.random.default_rng(SEED)
    met = [report(figure, rng) for figure in FIGURES]

    wilson = [wilson_coverage(cases) for cases in CASES]
    averaged = min(each.mean() for each in wilson)
    print(f"coverage, Wilson: worst {averaged:.1%} averaged over rates, {min(map(min, wilson)):.1%} at one rate")
    without, caught = (breakage_caught(4000, rng, confirm=confirm) for confirm in (False, True))
    print(f"3 broken of 200 are caught: {shown(caught, 4000)}, or {shown(without, 4000)} with --no-confirm")
    judges = {each: judge_coverage(*each, 2000, rng) for each in product((10, 30, 100), RATES, (0.7, 0.9, 0.98))}
    worst = min(judges, key=judges.__getitem__)
    print(f"coverage, corrected judge: worst {shown(judges[worst], 2000)} (grades, rate, accuracy: {worst})")
    for cases in (10, 30, 100, 2000):
        print(f"coverage, bootstrap of {cases} skewed values: {shown(bootstrap_coverage(cases, 500, rng), 500)}")

    met.append(report_several_evals(np.random.default_rng(SEED)))
    met += [averaged >= 0.93, caught >= 0.95, judges[worst] + 2 * error(judges[worst], 2000) >= 0.93]
    print(f"{'All targets met' if all(met) else 'A target was MISSED'}, in {time.process_time():.0f} s of CPU")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
