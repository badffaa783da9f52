"""Keeps a variant that took another's place from passing as a new one.

Variants are paired by their labels. So if one of several models is swapped for another, the new model has no baseline,
and its failures would not fail the comparison.
"""

from collections.abc import Iterator

from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.sides import Side
from trialkit.records.cases import Variant, format_variant
from trialkit.records.comparisons import UnpairedVariant


def explain_replaced_variants(
    pairs: list[Pair], only_at_head: list[Side], lost_variants: list[UnpairedVariant]
) -> Iterator[str]:
    """Yield a doubt for each new variant that does not pass, if its eval has also lost a variant."""
    compared_evals = {pair.eval for pair in pairs}
    for side in only_at_head:
        if side.info.name not in compared_evals or not _fails_without_threshold(side):
            continue
        replaced = [
            lost.variant
            for lost in lost_variants
            if lost.eval == side.info.name and not _was_swapped_by_flag(lost.variant, side)
        ]
        if not replaced:
            continue
        old = max(replaced, key=lambda variant: _count_shared_labels(variant, side.variant))
        yield (
            f"{side.info.name} ({format_variant(side.variant)}): it is new and does not pass every case, and head "
            f"removed {format_variant(old)}. If it took that variant's place, it could hide a regression. To compare "
            "the two, give them the same label. To accept the new one by itself, give the eval a fail_under."
        )


def _fails_without_threshold(side: Side) -> bool:
    """A `fail_under` already gates a variant that has no baseline."""
    if side.info.fail_under:
        return False
    counts = side.summary.counts
    return counts.get("passed", 0) + counts.get("unscored", 0) < side.summary.trials


def _was_swapped_by_flag(old: Variant, new: Side) -> bool:
    """Whether the user asked for the other variant on the command line, so that the code is not what changed."""
    selection = new.run.selection
    changed_axes = {axis for axis in old | new.variant if old.get(axis) != new.variant.get(axis)}
    return bool(selection.matrix) or changed_axes <= selection.set.keys()


def _count_shared_labels(first: Variant, second: Variant) -> int:
    return sum(1 for axis, label in first.items() if second.get(axis) == label)
