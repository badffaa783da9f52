"""A sequential test, which stays valid if it is checked after every unit, and so allows a comparison to stop early.

The test bets on each direction. A gambler starts with a wealth of 1, and stakes a fixed share of it on every unit's
difference. If nothing has changed, the bets are fair, and the chance that the wealth ever reaches W is at most 1 / W.
The best stake depends on the size of the change, so the wealth is averaged over several. That average is the e-value.
"""

import random
from typing import Literal, NamedTuple

from trialkit.stats.intervals import ROUNDING_TOLERANCE

_STAKES = (0.1, 0.2, 0.4, 0.8)
_INITIAL_WEALTH = (1.0,) * len(_STAKES)
_E_VALUE_THRESHOLD = 100


class Evidence(NamedTuple):
    """The wealth for each stake, in each direction. Start with `Evidence()`, and stop at the first decision."""

    worse: tuple[float, ...] = _INITIAL_WEALTH
    better: tuple[float, ...] = _INITIAL_WEALTH

    def after(self, difference: float) -> "Evidence":
        """Return the evidence after one more unit's mean difference, head minus base.

        The units must come in the random order that `shuffle_units` gives.
        """
        if difference == 0:
            return self
        # The condition is written this way round so that NaN is rejected too.
        if not abs(difference) <= 1 + ROUNDING_TOLERANCE:
            raise ValueError(f"stopping early needs differences from -1 to 1, and got {difference}")
        return Evidence(worse=_settle_bets(self.worse, -difference), better=_settle_bets(self.better, difference))

    def decision(self, gated: int = 1) -> Literal["worse", "better"] | None:
        """Return the direction whose e-value has reached 100 times the number of gated measures, if there is one."""
        required_total = _E_VALUE_THRESHOLD * gated * len(_STAKES)
        if sum(self.worse) >= required_total:
            return "worse"
        if sum(self.better) >= required_total:
            return "better"
        return None


def _settle_bets(wealths: tuple[float, ...], payoff: float) -> tuple[float, ...]:
    return tuple(wealth * (1 + stake * payoff) for wealth, stake in zip(wealths, _STAKES, strict=True))


def shuffle_units(units: int, seed: int) -> list[int]:
    """Return the indexes of the units in a random order.

    This sorts by `random()`, because unlike `shuffle`, it gives the same result for a seed in every version of Python.
    """
    generator = random.Random(seed)
    return sorted(range(units), key=lambda _: generator.random())
