"""Unbiased estimates, for one case, of what k tries would give."""

from math import comb


def pass_at(passes: int, trials: int, k: int) -> float:
    """pass@k: the chance that at least one of k tries passes."""
    ways = _ways(passes, trials, k)
    return (ways - comb(trials - passes, k)) / ways


def pass_all(passes: int, trials: int, k: int) -> float:
    """pass^k: the chance that all of k tries pass."""
    ways = _ways(passes, trials, k)
    return comb(passes, k) / ways


def _ways(passes: int, trials: int, k: int) -> int:
    if not (0 <= passes <= trials and 1 <= k <= trials):
        raise ValueError(f"{passes} passes in {trials} trials give no estimate for {k} tries")
    return comb(trials, k)
