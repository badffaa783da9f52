"""Compares two runs."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trialkit.analysis.breakdowns import changed_cases, slices, suite_totals
from trialkit.analysis.comparison_gate import adjusted, contrasts_of, judge, one_sided, run_obstacles
from trialkit.analysis.contrasts import SEEN, Confirmations, Contrast
from trialkit.analysis.discrepancies import differed, left_out, lost_cases, lost_sides
from trialkit.analysis.pairs import Key, Pair, pair_up
from trialkit.analysis.sides import Side, sides_of
from trialkit.analysis.standings import standing
from trialkit.core.comparisons import Comparison, Detail, Difference, Finding, GateOptions, Unpaired
from trialkit.core.errors import listing
from trialkit.core.runs import Run
from trialkit.core.summaries import Verdict
from trialkit.stats.verdicts import overall
from trialkit.store.database import Store

Stored = tuple[Store, Run]

_OVERSTATED = "The run stopped as soon as the difference looked large, so the difference is overstated."


def compare_runs(
    base: Stored,
    head: Stored,
    options: GateOptions,
    *,
    confirmations: Confirmations | None = None,
    stopped_early: Mapping[Key, Finding] | None = None,
    lost: Mapping[str, list[str]] | None = None,
    detail: Detail | None = None,
) -> Comparison:
    """`stopped_early` has the verdicts that ended the run, and `lost` each eval's cases that are in neither run."""
    bases, heads, lost = sides_of(*base), sides_of(*head), lost or {}
    pairs = pair_up(bases, heads, lost)
    paired = {side for pair in pairs for side in (pair.base, pair.head)}
    gone, added = ([side for side in sides if side not in paired] for sides in (bases, heads))
    known = {pair.eval for pair in pairs} | {side.info.name for side in gone}
    doubts = [*_apart(pairs, gone, added), *run_obstacles(heads, "head")]
    doubts += run_obstacles([pair.base for pair in pairs], "base", as_base=True)
    losses = list(lost_sides(gone, {name: ids for name, ids in lost.items() if name not in known}))
    made = compare_pairs(
        pairs, options, detail or Detail(), confirmations or {}, stopped_early or {}, lost=losses, doubts=doubts
    )
    return replace(
        made,
        runs=[base[1].id, head[1].id],
        unpaired=[Unpaired("base", s.info.name, s.variant) for s in gone]
        + [Unpaired("head", s.info.name, s.variant) for s in added],
        new_evals=list(dict.fromkeys(side.info.name for side in added if side.info.name not in known)),
        differed=list(dict.fromkeys(differed(base[1], head[1], pairs))),
    )


def _apart(pairs: list[Pair], gone: list[Side], added: list[Side]) -> list[str]:
    """An eval that both runs have, and that was not compared at all, is no pass."""
    bases, heads = ({side.info.name: None for side in sides} for sides in (gone, added))
    unmatched = [name for name in heads if name in bases and name not in {pair.eval for pair in pairs}]
    if not pairs and not unmatched:
        return [f"no case in common: base has the evals {listing(bases)}, and head has {listing(heads)}"]
    return [f"{name}: no case in common, since no variant is on both sides" for name in unmatched]


def regressions(base: Stored, head: Stored) -> list[Key]:
    """Every case whose pass rate fell. These are the keys of `confirmations`."""
    pairs = pair_up(sides_of(*base), sides_of(*head), {})
    return [(*pair.key, pair.case_id(index)) for pair in pairs for index in Contrast(pair, "pass_rate").regressed()]


def compare_pairs(
    pairs: Sequence[Pair],
    options: GateOptions,
    detail: Detail,
    confirmations: Confirmations,
    stops: Mapping[Key, Finding],
    *,
    lost: Sequence[str] = (),
    doubts: Sequence[str] = (),
    groups: Sequence[Sequence[Side]] = (),
    ranked: bool = False,
) -> Comparison:
    """`groups` are ranked, each by itself. In a `ranked` comparison no side is the base, so only `fail_on` gates."""
    contrasts = contrasts_of(pairs, options)
    p_values, found = adjusted(contrasts, SEEN), dict[Contrast, Difference]()
    for each in contrasts:
        p, gated = p_values.get(each, each.reading().p), 0 if ranked else len(p_values)
        found[each] = each.difference(p, options.margin, confirmations, gated)
        if stop := stops.get((*each.pair.key, each.measure)):  # Its own test allows for looking after every case.
            found[each] = replace(found[each], verdict=stop, detectable_drop=None, more_cases=None, more_repeats=None)
    lost = [*lost, *(line for pair in pairs for line in lost_cases(pair, ranked))]
    failures, unsure = judge(found, options, confirmations, bool(stops), gating=not ranked or bool(options.fail_on))
    failures += ["coverage was lost (--fail-on lost)"] * bool(lost and "lost" in options.rules)
    unsure = [*unsure, *one_sided(pairs, options), *doubts]
    status: Verdict = "failed" if failures else "incomplete" if unsure else "passed"
    stopped = bool(stops) or any(pair.head.run.stopped_early for pair in pairs)
    verdict = overall(each.verdict for each in found.values() if each.gated)
    return Comparison(
        verdict="inconclusive" if status == "incomplete" and verdict != "worse" else verdict,
        status=status,
        comparisons=list(found.values()),
        reasons=list(dict.fromkeys(failures + unsure)),
        lost=list(dict.fromkeys(lost)),
        ranked=ranked,
        rankings=[
            standing(sides, found, options.gate) for sides in groups or [(pair.base, pair.head) for pair in pairs]
        ],
        changed_cases=[] if ranked else changed_cases(contrasts, confirmations, detail.cases),
        slices=slices(contrasts, detail.slice, options.margin, confirmations),
        suites=[] if ranked else suite_totals(found),
        stopped_early=stopped,
        notes=[*[_OVERSTATED] * stopped, *dict.fromkeys(line for pair in pairs for line in left_out(pair))],
    )
