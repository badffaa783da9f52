"""Compares the variants of one run, or the variants of several runs, each with every other."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BaselineEvidence
from trialkit.analysis.comparison import RunInStore
from trialkit.analysis.paired.compare_pairs import compare_pairs
from trialkit.analysis.paired.matching import Pair, group_sides_by_eval
from trialkit.analysis.paired.sides import Side, SideLoader, load_sides
from trialkit.analysis.paired.unknown_results import find_run_blockers
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions
from trialkit.values.jsonable import canonical_json

MAX_RANKED = 100


def compare_variants(
    stored: RunInStore,
    by: str | None,
    options: GateOptions,
    display: DisplayOptions,
    rank: bool,
    *,
    load: SideLoader = load_sides,
) -> Comparison:
    """Compare a run's variants along the axis `by`, with the other axes held equal, or else all of its variants.

    Of two variants, the first is the base. More than two are always ranked.
    """
    store, run = stored
    sides = load(store, run)
    groups = defaultdict(list)
    for side in sides:
        side.label = format_variant(side.variant)
        if by is None:
            groups[side.info.name, ""].append(side)
        elif by in side.variant:
            other_axes = {axis: label for axis, label in side.variant.items() if axis != by}
            groups[side.info.name, canonical_json(other_axes)].append(side)

    comparable = [group for group in groups.values() if len(group) > 1]
    if not comparable:
        axes = list(dict.fromkeys(axis for side in sides for axis in side.variant))
        raise UsageError(_explain_nothing_to_compare(run.id, by, axes))
    ranked = rank or any(len(group) > 2 for group in comparable)
    compared_sides = [side for group in comparable for side in group]
    doubts = find_run_blockers(compared_sides, f"run {run.id}", as_base=ranked)
    comparison = _compare_all_pairs(comparable, options, display, doubts=doubts, ranked=ranked)
    return replace(comparison, runs=[run.id])


def compare_two_variants(base: Side, head: Side, options: GateOptions, display: DisplayOptions) -> Comparison:
    """Compare one pair from a ranking by itself. The two sides may be of different runs."""
    run_ids = list(dict.fromkeys([base.run.id, head.run.id]))
    for side in (base, head):
        variant = format_variant(side.variant)
        side.label = variant if len(run_ids) == 1 else f"{side.run.id} {variant}".strip()
    doubts = [*find_run_blockers([head], f"run {head.run.id}"), *find_run_blockers([base], "base", as_base=True)]
    comparison = _compare_all_pairs([[base, head]], options, display, doubts=doubts, ranked=False)
    return replace(comparison, runs=run_ids)


def _explain_nothing_to_compare(run_id: str, by: str | None, axes: list[str]) -> str:
    if by is None or by in axes:
        what = f"value of {by}" if by else "variant"
        return f"run {run_id} has only one {what}. Name two runs, as in `trialkit compare last~1 last`."
    hint = did_you_mean(by, axes) or f" For a field of the cases, use --slice {by}."
    return f'run {run_id} has no axis "{by}". Its axes are {quote_names(axes)}.{hint}'


def rank_runs(runs: Mapping[str, RunInStore], options: GateOptions, display: DisplayOptions) -> Comparison:
    """Rank every variant of every run, separately for each eval. `runs` is keyed by the names to show."""
    sides_by_run = {name: load_sides(store, run) for name, (store, run) in runs.items()}
    run_name_by_side = {}
    doubts = []
    for name, sides in sides_by_run.items():
        for side in sides:
            side.label = f"{name}: {format_variant(side.variant)}" if side.variant else name
            run_name_by_side[side] = name
        doubts.extend(find_run_blockers(sides, name, as_base=True))

    comparable = []
    compared_runs: set[str] = set()
    lost = []
    for eval, group in group_sides_by_eval(sides_by_run.values()).items():
        runs_with_eval = {run_name_by_side[side] for side in group}
        if len(runs_with_eval) > 1:
            comparable.append(group)
            compared_runs.update(runs_with_eval)
        runs_without_eval = [name for name in runs if name not in runs_with_eval]
        if runs_without_eval:
            lost.append(f"{eval}: not run by {quote_names(runs_without_eval)}")
    for name in runs:
        if name not in compared_runs:
            doubts.append(f"{name}: no case in common, since no other run has its evals")

    comparison = _compare_all_pairs(comparable, options, display, doubts=doubts, ranked=True, lost=lost)
    return replace(comparison, runs=[run.id for _, run in runs.values()])


def _compare_all_pairs(
    groups: list[list[Side]],
    options: GateOptions,
    display: DisplayOptions,
    *,
    doubts: list[str],
    ranked: bool,
    lost: Sequence[str] = (),
) -> Comparison:
    for group in groups:
        if len(group) > MAX_RANKED:
            raise UsageError(f"{group[0].info.name} has {len(group):,} variants to rank, and the limit is {MAX_RANKED}")
    pairs = [Pair(base, head) for group in groups for base, head in combinations(group, 2)]
    no_evidence = BaselineEvidence()
    return compare_pairs(pairs, options, display, no_evidence, lost=lost, doubts=doubts, groups=groups, ranked=ranked)
