"""Decides which sides are compared, and matches up their cases."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from trialkit.analysis.paired.case_arrays import Array, Ending, hash_repeats
from trialkit.analysis.paired.resources import list_resources
from trialkit.analysis.paired.sides import Side
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import ScoreEstimate
from trialkit.values.jsonable import canonical_json, to_text


class Pair:
    """A base side and a head side. Two cases are paired if they have the same id and the same content.

    `removed_ids` names cases that head lacks and that base was therefore not run on.
    """

    def __init__(self, base: Side, head: Side, removed_ids: Iterable[str] = ()) -> None:
        self.base = base
        self.head = head
        self.eval = head.info.name
        self.key = (self.eval, canonical_json(head.variant))
        """The first two parts of a `ResultKey`."""
        self.removed_ids = list(removed_ids)
        self.edited_ids: list[str] = []

        # Paired case number i is at `base_positions[i]` in base's dataset, and at `head_positions[i]` in head's.
        if base.info.dataset == head.info.dataset and not (
            base.info.uneven_trial_count or head.info.uneven_trial_count
        ):
            self.base_positions = self.head_positions = np.arange(head.info.cases)
        else:
            self._match_cases()
        self.paired_count = len(self.head_positions)
        self.new_count = int(head.has_case.sum()) - self.paired_count - len(self.edited_ids)

    def _match_cases(self) -> None:
        base_ids, base_contents = _hash_cases(self.base)
        head_ids, head_contents = _hash_cases(self.head)
        all_base = np.flatnonzero(self.base.has_case)
        all_head = np.flatnonzero(self.head.has_case)
        _, base_matches, head_matches = np.intersect1d(base_ids[all_base], head_ids[all_head], return_indices=True)
        base_order = base_matches.argsort()
        base_positions = all_base[base_matches[base_order]]
        head_positions = all_head[head_matches[base_order]]

        before = base_contents[base_positions]
        after = head_contents[head_positions]
        no_content = hash("")  # An imported table of results has only the ids of its cases.
        is_edited = (before != after) & (before != no_content) & (after != no_content)

        self.removed_ids += [self.base.read_case(position).id for position in np.setdiff1d(all_base, base_positions)]
        self.edited_ids = [self.base.read_case(position).id for position in base_positions[is_edited]]
        self.base_positions = base_positions[~is_edited]
        self.head_positions = head_positions[~is_edited]

    @cached_property
    def title(self) -> str:
        base = self.base.label or format_variant(self.base.variant)
        head = self.head.label or format_variant(self.head.variant)
        if base != head:
            return f"{self.eval} ({base or 'base'} → {head or 'head'})"
        if head:
            return f"{self.eval} ({head})"
        return self.eval

    @cached_property
    def measures(self) -> dict[str, MeasureKind]:
        """The kind of each measure that both sides have."""
        kinds: dict[str, MeasureKind] = {}
        for name, head_measure in self.head.measures.items():
            base_measure = self.base.measures.get(name)
            if base_measure is None:
                continue
            if base_measure.kind == head_measure.kind:
                kinds[name] = head_measure.kind
            elif {base_measure.kind, head_measure.kind} == {"rate", "score"}:
                kinds[name] = "score"  # One side's values just happen to be all 0 or 1.
        return kinds

    @cached_property
    def resources(self) -> list[str]:
        """The built-in measures that this pair can be tested on, besides its own `measures`."""
        return list_resources(self.base.measures | self.head.measures)

    def gated_by_default(self) -> list[str]:
        """Return the pass rate and the required scores. A pass-or-fail score is already covered by the pass rate."""
        scores = [name for name, kind in self.measures.items() if kind == "score" and self._is_required(name)]
        return ["pass_rate", *scores]

    def _is_required(self, measure: str) -> bool:
        estimates = [side.measures[measure].estimate for side in (self.base, self.head)]
        return any(isinstance(estimate, ScoreEstimate) and estimate.required for estimate in estimates)

    @cached_property
    def clusters(self) -> Array | None:
        """The cluster of each paired case, by head's clusters or else by base's."""
        if self.head.clusters is not None:
            return self.head.clusters[self.head_positions]
        if self.base.clusters is not None:
            return self.base.clusters[self.base_positions]
        return None

    @cached_property
    def newly_skipped(self) -> Array:
        """The indexes of the paired cases that base ran and head skipped."""
        not_skipped = [ending for ending in Ending if ending != Ending.SKIPPED]
        base_ran = self.base.count_trials(*not_skipped)[self.base_positions] > 0
        head_ran = self.head.count_trials(*not_skipped)[self.head_positions] > 0
        return np.flatnonzero(base_ran & ~head_ran)

    def case_id(self, index: int) -> str:
        return self.head.read_case(self.head_positions[index]).id

    def have_same_outputs(self, indexes: Array) -> bool:
        """Return whether these cases gave the same outputs. If none gave an output, that proves nothing."""
        head_positions = self.head_positions[indexes]
        base_hashes = self.base.arrays.output_hashes[self.base_positions[indexes]]
        head_hashes = self.head.arrays.output_hashes[head_positions]
        return bool((base_hashes == head_hashes).all() and self.head.arrays.has_output[head_positions].any())

    def have_same_behaviour(self, indexes: Array) -> bool:
        """Return whether these cases took the same steps. It reads their whole trials, so pass only a few."""
        for index in indexes:
            base = self.base.digest_behaviour(self.base_positions[index])
            head = self.head.digest_behaviour(self.head_positions[index])
            if hash_repeats(base) != hash_repeats(head):
                return False
        return True


def _hash_cases(side: Side) -> tuple[Array, Array]:
    """Return the hashes of a side's case ids, and the hashes of their contents."""
    ids_and_digests = chain.from_iterable(side.store.cases.digests(side.info.dataset))
    hashes = np.fromiter(map(hash, ids_and_digests), np.int64)
    return hashes[0::2], hashes[1::2]


def group_sides_by_eval(sides_by_run: Iterable[Sequence[Side]]) -> dict[str, list[Side]]:
    """Group the sides of several runs by the name of their eval.

    Another tool names an eval in its own way. So if each run has one eval, an imported run's name need not match.
    """
    runs = [sides for sides in sides_by_run if sides]
    each_has_one_eval = all(len(sides[0].run.evals) == 1 for sides in runs)
    native_names = {sides[0].info.name for sides in runs if not sides[0].run.imported}
    if runs and each_has_one_eval and len(native_names) <= 1:
        last_name = runs[-1][0].info.name
        return {last_name: list(chain.from_iterable(runs))}

    groups = defaultdict(list)
    for side in chain.from_iterable(runs):
        groups[side.info.name].append(side)
    return groups


def pair_sides(base: list[Side], head: list[Side], removed_ids: Mapping[str, list[str]]) -> list[Pair]:
    """Pair equal variants. If each run has just one variant of an eval, those two pair whatever their values."""
    base_sides = set(base)
    pairs: list[Pair] = []
    for name, sides in group_sides_by_eval([base, head]).items():
        as_text = any(side.run.imported for side in sides)  # The cells of an imported table have no types.
        bases = {_variant_key(side, as_text): side for side in sides if side in base_sides}
        heads = {_variant_key(side, as_text): side for side in sides if side not in base_sides}
        if len(bases) == len(heads) == 1:
            matches = list(zip(bases.values(), heads.values(), strict=True))
        else:
            matches = [(bases[key], side) for key, side in heads.items() if key in bases]
            if as_text and len(matches) < len(heads):
                matches = _match_by_provider(list(bases.values()), list(heads.values())) or matches
        pairs.extend(Pair(base_side, head_side, removed_ids.get(name, ())) for base_side, head_side in matches)
    return pairs


def _match_by_provider(base: list[Side], head: list[Side]) -> list[tuple[Side, Side]]:
    """Pair promptfoo's results with a run of its config, if both have the same providers with as many prompts each.

    promptfoo names a prompt by its text, and trialkit by its place, so the prompts pair in order.
    """
    if any(side.variant.keys() != {"provider", "prompt"} for side in (*base, *head)):
        return []
    if [side.variant["provider"] for side in base] != [side.variant["provider"] for side in head]:
        return []
    matches = list(zip(base, head, strict=True))
    base_variants = [side.variant for side in base]
    if any(new.variant in base_variants and new.variant != old.variant for old, new in matches):
        return []  # A prompt that has the same name on both sides has moved, so the order cannot be trusted.
    return matches


def _variant_key(side: Side, as_text: bool) -> str:
    if as_text:
        return canonical_json({axis: to_text(label) for axis, label in side.variant.items()})
    return canonical_json(side.variant)
