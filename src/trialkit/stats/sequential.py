"""A test that may be looked at after every unit: bets on each direction, which chance alone seldom lets grow."""

import random
from typing import Literal, NamedTuple

_STAKES = (0.1, 0.2, 0.4, 0.8)
_STOP_AT = 100


class Evidence(NamedTuple):
    """What each stake has grown to, for each direction. Start with `Evidence()`, and stop at the first decision."""

    worse: tuple[float, ...] = (1.0,) * len(_STAKES)
    better: tuple[float, ...] = (1.0,) * len(_STAKES)

    def after(self, difference: float) -> "Evidence":
        """With one more unit's mean difference, head minus base. Units must come in the order of `unit_order`."""
        if not difference:
            return self
        if not abs(difference) <= 1 + 1e-9:
            raise ValueError(f"stopping early needs differences from -1 to 1, and got {difference}")
        return Evidence(_grown(self.worse, -difference), _grown(self.better, difference))

    def decision(self, gated: int = 1) -> Literal["worse", "better"] | None:
        """The verdict, once the e value of a direction reaches 100 for each gated measure."""
        enough = _STOP_AT * gated * len(_STAKES)
        return "worse" if sum(self.worse) >= enough else "better" if sum(self.better) >= enough else None


def _grown(wealth: tuple[float, ...], gain: float) -> tuple[float, ...]:
    return tuple([held * (1 + stake * gain) for held, stake in zip(wealth, _STAKES, strict=True)])


def unit_order(units: int, seed: int) -> list[int]:
    """The positions of the units in a random order, which a seed fixes in every version of Python."""
    draw = random.Random(seed).random
    return sorted(range(units), key=lambda _: draw())
