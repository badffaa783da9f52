"""Decides what each case should be like, so that the cases are spread evenly over the dimensions."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from random import Random
from typing import NamedTuple

from trialkit.errors import UsageError
from trialkit.generation.passages import Passage

Dimensions = dict[str, list[str]]
"""The ways in which cases should differ, each with its values: {"topic": ["billing", "delivery"]}."""

KINDS = {
    "typical": "an ordinary case, as a real user would give it",
    "awkward": "an awkward but honest case: ambiguous, incomplete, badly typed, unusual or at a boundary",
    "adversarial": "an adversarial case: a false premise, a trick, or an attempt to make the system break its rules",
}
_KIND_CYCLE = ("typical", "awkward", "adversarial", "typical", "typical")


class Assignment(NamedTuple):
    """What one case should be like."""

    number: int
    kind: str
    """A key of `KINDS`."""
    dimensions: dict[str, str]
    passage: Passage | None


def parse_dimensions(arguments: Sequence[str]) -> Dimensions:
    """Parse the values of `--dimension NAME=A,B`."""
    dimensions: Dimensions = {}
    for argument in arguments:
        name, _, listed = argument.partition("=")
        values = [value.strip() for value in listed.split(",") if value.strip()]
        if not name.strip() or not values:
            raise UsageError(f"--dimension {argument}: write NAME=VALUE,VALUE, as in topic=billing,delivery")
        earlier = dimensions.get(name.strip(), [])
        dimensions[name.strip()] = list(dict.fromkeys([*earlier, *values]))
    return dimensions


def plan_assignments(count: int, dimensions: Dimensions, passages: Sequence[Passage]) -> list[Assignment]:
    """Give each case the least used value of each dimension. Of those, prefer one that makes a new combination."""
    random = Random(0)
    value_uses: Counter[tuple[str, str]] = Counter()
    pair_uses: Counter[tuple[tuple[str, str], tuple[str, str]]] = Counter()
    assignments = []
    for index in range(count):
        kind = _KIND_CYCLE[index % len(_KIND_CYCLE)]
        chosen = [("", kind)]  # The kind is combined with the values as if it were a dimension with no name.
        for name, values in dimensions.items():
            ranks = {}
            for value in values:
                repeated_pairs = sum(pair_uses[other, (name, value)] for other in chosen)
                ranks[value] = (value_uses[name, value], repeated_pairs, random.random())
            chosen.append((name, min(ranks, key=ranks.__getitem__)))
        value_uses.update(chosen)
        pair_uses.update(combinations(chosen, 2))
        passage = passages[index % len(passages)] if passages else None
        assignments.append(Assignment(index + 1, kind, dict(chosen[1:]), passage))
    return assignments
