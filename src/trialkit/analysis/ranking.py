"""Compares the variants of one run, or the sides of several runs, each with each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from msgspec.structs import replace

from trialkit.analysis.comparison import RunInStore, compare_pairs
from trialkit.analysis.paired.gate import run_obstacles
from trialkit.analysis.paired.matching import Pair, by_eval
from trialkit.analysis.paired.side_arrays import Side, sides_of
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions
from trialkit.values.jsonable import canonical_json

MOST_RANKED = 100


def compare_variants(
    stored: RunInStore, by: str | None, options: GateOptions, detail: DisplayOptions, rank: bool
) -> Comparison:
    """Along one axis with the others held equal, or else all variants. Of two, the first is the base."""
    run, groups = stored[1], defaultdict(list)
    sides = sides_of(*stored)
    for side in sides:
        side.label = format_variant(side.variant)
        if by is None or by in side.variant:
            held = {axis: label for axis, label in side.variant.items() if by and axis != by}
            groups[side.info.name, canonical_json(held)].append(side)
    compared = [group for group in groups.values() if len(group) > 1]
    if not compared:
        raise UsageError(_nothing_varies(run.id, by, list({axis: None for side in sides for axis in side.variant})))
    ranked = rank or any(len(group) > 2 for group in compared)
    doubts = run_obstacles([side for group in compared for side in group], f"run {run.id}", as_base=ranked)
    return replace(_each_with_each(compared, options, detail, doubts, ranked), runs=[run.id])


def _nothing_varies(run: str, by: str | None, axes: list[str]) -> str:
    if by is None or by in axes:
        one = f"value of {by}" if by else "variant"
        return f"run {run} has only one {one}. Name two runs, as in `trialkit compare last~1 last`."
    hint = did_you_mean(by, axes) or f" For a field of the cases, use --slice {by}."
    return f'run {run} has no axis "{by}". Its axes are {quote_names(axes)}.{hint}'


def rank_runs(runs: Mapping[str, RunInStore], options: GateOptions, detail: DisplayOptions) -> Comparison:
    """Each variant of each run is an entrant in its eval's ranking. The keys are the runs' names."""
    sides = {name: sides_of(*stored) for name, stored in runs.items()}
    for name, of_run in sides.items():
        for side in of_run:
            side.label = f"{name}: {format_variant(side.variant)}" if side.variant else name
    groups, names = by_eval(sides.values()), {side: name for name, of_run in sides.items() for side in of_run}
    doubts = [why for name, of_run in sides.items() for why in run_obstacles(of_run, name, as_base=True)]
    compared = [group for group in groups.values() if len({names[side] for side in group}) > 1]
    entered = {names[side] for group in compared for side in group}
    doubts += [f"{name}: no case in common, since no other has its evals" for name in runs if name not in entered]
    lost = [
        f"{eval}: not run by {quote_names(absent)}"
        for eval, group in groups.items()
        if (absent := [name for name in runs if name not in {names[side] for side in group}])
    ]
    made = _each_with_each(compared, options, detail, doubts, True, lost)
    return replace(made, runs=[run.id for _, run in runs.values()])


def _each_with_each(
    groups: list[list[Side]],
    options: GateOptions,
    detail: DisplayOptions,
    doubts: list[str],
    ranked: bool,
    lost: Sequence[str] = (),
) -> Comparison:
    for group in groups:
        if len(group) > MOST_RANKED:
            raise UsageError(f"{group[0].info.name} has {len(group):,} to rank, and the most is {MOST_RANKED}")
    pairs = [Pair(base, head) for group in groups for base, head in combinations(group, 2)]
    return compare_pairs(pairs, options, detail, {}, {}, lost=lost, doubts=doubts, groups=groups, ranked=ranked)
