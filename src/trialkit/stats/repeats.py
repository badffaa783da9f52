"""Unbiased estimates of pass@k and pass^k for one case, from the passes among its repeated trials."""

from math import comb


def pass_at_k(passes: int, trials: int, k: int) -> float:
    """Estimate pass@k, the probability that at least one of k attempts passes."""
    _check_counts(passes, trials, k)
    subsets = comb(trials, k)
    subsets_with_no_pass = comb(trials - passes, k)
    return (subsets - subsets_with_no_pass) / subsets


def pass_hat_k(passes: int, trials: int, k: int) -> float:
    """Estimate pass^k, the probability that all of k attempts pass."""
    _check_counts(passes, trials, k)
    return comb(passes, k) / comb(trials, k)


def _check_counts(passes: int, trials: int, k: int) -> None:
    if not 0 <= passes <= trials or not 1 <= k <= trials:
        raise ValueError(f"{passes} passes in {trials} trials give no estimate for {k} tries")
