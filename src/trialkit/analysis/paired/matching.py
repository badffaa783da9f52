"""Which sides and which of their cases are set against each other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from trialkit.analysis.paired.side_arrays import PASSED, SKIPPED, Array, Side, hashed
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import ScoreEstimate
from trialkit.values.jsonable import canonical_json, to_text


class Pair:
    """Two sides. `at_base` and `at_head` hold the positions of the cases that have the same id and content in both.

    `removed` adds cases that head lacks, and that base was not run on.
    """

    def __init__(self, base: Side, head: Side, removed: Iterable[str] = ()) -> None:
        self.base, self.head, self.eval = base, head, head.info.name
        self.key = self.eval, canonical_json(head.variant)
        self.removed = list(removed)
        self.changed: list[str] = []
        if base.info.dataset == head.info.dataset and not (base.info.uneven or head.info.uneven):
            self.at_base = self.at_head = np.arange(head.info.cases)
        else:
            self._match_cases()
        self.new = int(head.present.sum()) - len(self.at_head) - len(self.changed)

    def _match_cases(self) -> None:
        (base_ids, base_contents), (head_ids, head_contents) = _hashes(self.base), _hashes(self.head)
        bases, heads = np.flatnonzero(self.base.present), np.flatnonzero(self.head.present)
        _, of_base, of_head = np.intersect1d(base_ids[bases], head_ids[heads], return_indices=True)
        order = of_base.argsort()
        at_base, at_head = bases[of_base[order]], heads[of_head[order]]
        before, after = base_contents[at_base], head_contents[at_head]
        edited = (before != after) & (before != hash("")) & (after != hash(""))  # A table of results has no content.
        self.removed += [self.base.case(at).id for at in np.setdiff1d(bases, at_base)]
        self.changed = [self.base.case(at).id for at in at_base[edited]]
        self.at_base, self.at_head = at_base[~edited], at_head[~edited]

    @cached_property
    def title(self) -> str:
        base, head = (side.label or format_variant(side.variant) for side in (self.base, self.head))
        sides = head if base == head else f"{base or 'base'} → {head or 'head'}"
        return f"{self.eval} ({sides})" if sides else self.eval

    @cached_property
    def measures(self) -> dict[str, MeasureKind]:
        """Those that both sides have."""
        kinds = {
            name: (self.base.measures[name][0], kind)
            for name, (kind, _) in self.head.measures.items()
            if name in self.base.measures
        }
        graded = {"rate", "score"}
        return {
            name: one if one == other else "score"
            for name, (one, other) in kinds.items()
            if one == other or {one, other} == graded
        }

    def gated_by_default(self) -> list[str]:
        def required(name: str) -> bool:
            estimates = (side.measures[name][1] for side in (self.base, self.head))
            return any(isinstance(each, ScoreEstimate) and each.required for each in estimates)

        return ["pass_rate", *(name for name, kind in self.measures.items() if kind == "score" and required(name))]

    @cached_property
    def units(self) -> Array | None:
        """The cluster of each paired case, as head has it or else as base does."""
        if self.head.units is not None:
            return self.head.units[self.at_head]
        return None if self.base.units is None else self.base.units[self.at_base]

    @cached_property
    def newly_skipped(self) -> Array:
        """Indexes of the paired cases that base ran and head skipped."""
        ran = range(PASSED, SKIPPED)
        return np.flatnonzero((self.head.ended(*ran)[self.at_head] == 0) & (self.base.ended(*ran)[self.at_base] > 0))

    def case_id(self, index: int) -> str:
        return self.head.case(self.at_head[index]).id

    def same_outputs(self, indexes: Array) -> bool:
        """Whether these cases gave the same outputs. Returning nothing is no evidence that the system did the same."""
        base, head, at_head = self.base.arrays, self.head.arrays, self.at_head[indexes]
        alike = base.outputs[self.at_base[indexes]] == head.outputs[at_head]
        return bool(alike.all() and head.has_output[at_head].any())

    def same_doings(self, indexes: Array) -> bool:
        """It reads their trials whole, so it is for a few cases."""
        both = ((self.base.doings(self.at_base[at]), self.head.doings(self.at_head[at])) for at in indexes)
        return all(hashed(base) == hashed(head) for base, head in both)


def _hashes(side: Side) -> Array:
    """Of its cases' ids, and of their contents."""
    digests = side.store.cases.digests(side.info.dataset)
    return np.fromiter(map(hash, chain.from_iterable(digests)), np.int64).reshape(-1, 2).T


def by_eval(runs: Iterable[Sequence[Side]]) -> dict[str, list[Side]]:
    """The sides of each eval. Another tool's results have a name of its choosing, so a sole eval needs no match."""
    each = [sides for sides in runs if sides]
    single = all(len(sides[0].run.evals) == 1 for sides in each)
    one_name = single and len({sides[0].info.name for sides in each if not sides[0].run.imported}) < 2
    groups = defaultdict(list)
    for side in (side for sides in each for side in sides):
        groups[each[-1][0].info.name if one_name else side.info.name].append(side)
    return groups


def pair_up(base: list[Side], head: list[Side], removed: Mapping[str, list[str]]) -> list[Pair]:
    """Equal variants pair. Where each run has one variant of an eval, those two pair whatever their values."""
    pairs, of_base = [], set(base)
    for name, sides in by_eval([base, head]).items():
        as_text = any(side.run.imported for side in sides)  # A table's cells have no types.
        bases = {_variant_key(side, as_text): side for side in sides if side in of_base}
        heads = {_variant_key(side, as_text): side for side in sides if side not in of_base}
        if len(bases) == len(heads) == 1:
            bases = dict(zip(heads, bases.values(), strict=True))
        pairs += [Pair(bases[key], side, removed.get(name, ())) for key, side in heads.items() if key in bases]
    return pairs


def _variant_key(side: Side, as_text: bool) -> str:
    return canonical_json({axis: to_text(label) if as_text else label for axis, label in side.variant.items()})
