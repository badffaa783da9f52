"""Compares two runs."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence, ResultKey
from trialkit.analysis.baseline_gaps import baseline_gaps
from trialkit.analysis.paired.breakdowns import changed_cases, slices, suite_totals
from trialkit.analysis.paired.differences import SEEN, Confirmations, PairedTest
from trialkit.analysis.paired.gate import adjusted, causes, contrasts_of, judge, one_sided, run_obstacles
from trialkit.analysis.paired.leaderboard import standing
from trialkit.analysis.paired.matching import Pair, pair_up
from trialkit.analysis.paired.no_passes import check_passes
from trialkit.analysis.paired.pooling import pooled_differences, pools_of
from trialkit.analysis.paired.scorer_changes import hidden_regressions, match_changes, without_false_gain
from trialkit.analysis.paired.side_arrays import Side, sides_of
from trialkit.analysis.paired.what_differed import differed, left_out, lost_cases, lost_sides
from trialkit.analysis.renamed_evals import check_renamed_evals
from trialkit.analysis.summary import COMPARISON
from trialkit.config.options import decode_options
from trialkit.errors import UsageError, quote_names
from trialkit.records.comparisons import (
    Comparison,
    ComparisonVerdict,
    Difference,
    DisplayOptions,
    GateOptions,
    ScorerChange,
    UnpairedVariant,
)
from trialkit.records.run_summaries import RunStatus
from trialkit.records.runs import Run
from trialkit.stats.verdicts import combine_verdicts
from trialkit.store.database import Store
from trialkit.store.decoding import DamagedStore
from trialkit.values.text import pluralize

RunInStore = tuple[Store, Run]

_OVERSTATED = "The run stopped as soon as the difference looked large, so the difference is overstated."


def compare_runs(
    base: RunInStore,
    head: RunInStore,
    options: GateOptions,
    *,
    evidence: BaselineEvidence | None = None,
    detail: DisplayOptions | None = None,
) -> Comparison:
    """The two sides of a `run --base` bring their own `evidence`, so that they compare as they did in that run."""
    evidence = evidence or _stored_grounds(base[1], head)
    bases, heads = sides_of(*base), sides_of(*head)
    if evidence is None:
        pairs = pair_up(bases, heads, {})
        evidence = BaselineEvidence(gaps=baseline_gaps(base[1], head[1], {pair.eval: pair.new for pair in pairs}))
    else:
        pairs = pair_up(bases, heads, evidence.lost)
    paired = {side for pair in pairs for side in (pair.base, pair.head)}
    gone, added = ([side for side in sides if side not in paired] for sides in (bases, heads))
    known = {pair.eval for pair in pairs} | {side.info.name for side in gone}
    doubts = [*_apart(pairs, gone, added), *run_obstacles(heads, "head")]
    doubts += run_obstacles([pair.base for pair in pairs], "base", as_base=True)
    doubts += _unsettled(pairs, evidence) if options.rules & {"worse", "regression"} else []
    doubts += [*evidence.gaps.values(), *evidence.doubts]
    not_new = known | evidence.gaps.keys()
    lost = list(lost_sides(gone, evidence, known))
    confirmations, stops = dict(evidence.confirmations), dict(evidence.stops)
    made = compare_pairs(
        pairs,
        options,
        detail or DisplayOptions(),
        confirmations,
        stops,
        lost=lost,
        doubts=doubts,
        scorer_changes=evidence.scorer_changes,
    )
    made = replace(
        made,
        runs=[base[1].id, head[1].id],
        unpaired=[UnpairedVariant("base", s.info.name, s.variant) for s in gone]
        + evidence.unrun
        + [UnpairedVariant("head", s.info.name, s.variant) for s in added],
        new_evals=list(dict.fromkeys(side.info.name for side in added if side.info.name not in not_new)),
        differed=list(dict.fromkeys(differed(base[1], head[1], pairs, evidence.files))),
        notes=[*made.notes, *["Base and head are the same run."] * (base[1].id == head[1].id)],
    )
    base_evals = [*(info.name for info in base[1].evals), *evidence.lost]
    made = check_renamed_evals(made, base_evals, *head)
    return apply_evidence(made, evidence)


def compare_again(store: Store, head: Run) -> None:
    """Bring the stored comparison of a `run --base` up to date with its grades. A gate that was refused stays so."""
    if head.base and store.runs.get_derived(head.id, BASELINE_EVIDENCE, BaselineEvidence):
        try:
            base, options = store.runs.get(head.base.run), decode_options(head.base.options, GateOptions)
            store.runs.save_derived(head.id, COMPARISON, compare_runs((store, base), (store, head), options))
        except DamagedStore:
            raise
        except UsageError:
            pass


def _stored_grounds(base: Run, head: RunInStore) -> BaselineEvidence | None:
    store, run = head
    if run.base and run.base.run == base.id:
        return store.runs.get_derived(run.id, BASELINE_EVIDENCE, BaselineEvidence)
    return None


def apply_evidence(made: Comparison, evidence: BaselineEvidence) -> Comparison:
    """With a problem, the figures may be wrong either way, so they neither pass nor fail it."""
    made = replace(made, notes=[*made.notes, *evidence.notes])
    if not evidence.problems:
        return made
    unsure = [replace(each, verdict="inconclusive") for each in made.comparisons]
    pooled = [replace(each, verdict="inconclusive") for each in made.pooled]
    reasons = evidence.problems + [why for why in made.reasons if made.status == "incomplete"]
    return replace(
        made, verdict="inconclusive", status="incomplete", comparisons=unsure, pooled=pooled, reasons=reasons
    )


def _unsettled(pairs: list[Pair], evidence: BaselineEvidence) -> Iterator[str]:
    """A manual grade may have settled a case since."""
    waiting = set(evidence.unsettled)
    for pair in pairs if waiting else ():
        fell, hidden = ([key[2] for key in keys if key in waiting] for keys in _suspects([pair]))
        for cases, how in ((fell, "regressed"), (hidden, f"errored at head alone{causes(pair)}")):
            if cases:
                again = f"could not be run again to confirm it ({evidence.why_unsettled})"
                yield f"{pair.title}: {pluralize(len(cases), 'case')} {how}, and {again}: {quote_names(cases)}"


def _apart(pairs: list[Pair], gone: list[Side], added: list[Side]) -> list[str]:
    """An eval that both runs have, and that was not compared at all, is no pass."""
    bases, heads = ({side.info.name: None for side in sides} for sides in (gone, added))
    unmatched = [name for name in heads if name in bases and name not in {pair.eval for pair in pairs}]
    if not pairs and not unmatched:
        return [f"no case in common: base has the evals {quote_names(bases)}, and head has {quote_names(heads)}"]
    return [f"{name}: no case in common, since no variant is on both sides" for name in unmatched]


def find_suspected_regressions(base: RunInStore, head: RunInStore) -> tuple[list[ResultKey], list[ResultKey]]:
    """The cases worth confirming: those whose pass rate fell, and those whose fall an outside error may hide."""
    return _suspects(pair_up(sides_of(*base), sides_of(*head), {}))


def _suspects(pairs: list[Pair]) -> tuple[list[ResultKey], list[ResultKey]]:
    fell, hidden = list[ResultKey](), list[ResultKey]()
    for pair in pairs:
        rate = PairedTest(pair, "pass_rate")
        fell += [(*pair.key, pair.case_id(index)) for index in rate.regressed()]
        hidden += [(*pair.key, pair.case_id(index)) for index in rate.hidden()]
    return fell, hidden


def compare_pairs(
    pairs: Sequence[Pair],
    options: GateOptions,
    detail: DisplayOptions,
    confirmations: Confirmations,
    stops: Mapping[ResultKey, ComparisonVerdict],
    *,
    lost: Sequence[str] = (),
    doubts: Sequence[str] = (),
    groups: Sequence[Sequence[Side]] = (),
    ranked: bool = False,
    scorer_changes: Sequence[ScorerChange] = (),
) -> Comparison:
    """`groups` are ranked, each by itself. In a `ranked` comparison no side is the base, so only `fail_on` gates."""
    contrasts = contrasts_of(pairs, options)
    p_values, found = adjusted(contrasts, SEEN), dict[PairedTest, Difference]()
    for each in contrasts:
        p, gated = p_values.get(each, each.reading().p), 0 if ranked else len(p_values)
        found[each] = each.difference(p, options.margin, confirmations, gated)
        if stop := stops.get((*each.pair.key, each.measure)):  # Its own test allows for looking after every case.
            found[each] = replace(found[each], verdict=stop, detectable_drop=None, more_cases=None, more_repeats=None)
    changes = match_changes(contrasts, scorer_changes)
    for each, change in changes.items():
        found[each] = without_false_gain(found[each], change)

    # An eval that stopped early overstates its difference, so it is tested only by itself.
    stopped_evals = {name for name, _, _ in stops}
    pools = [] if ranked else pools_of([each for each in contrasts if each.pair.eval not in stopped_evals])
    pooled = pooled_differences(pools, list(p_values), SEEN, options.margin)
    if any(found[each].verdict != "better" for each in changes if each.gated):
        pooled = [replace(each, verdict="inconclusive") if each.verdict == "better" else each for each in pooled]

    lost = [*lost, *(line for pair in pairs for line in lost_cases(pair, ranked))]
    failures, unsure = judge(
        found, pools, options, confirmations, bool(stops), gating=not ranked or bool(options.fail_on)
    )
    failures += ["coverage was lost (--fail-on lost)"] * bool(lost and "lost" in options.rules)
    nothing_passes, warnings = check_passes(contrasts, options, ranked)
    unsure = [*unsure, *one_sided(pairs, options), *doubts, *hidden_regressions(changes, options), *nothing_passes]
    status: RunStatus = "failed" if failures else "incomplete" if unsure else "passed"
    stopped = bool(stops) or any(pair.head.run.stopped_early for pair in pairs)
    verdict = combine_verdicts(each.verdict for each in found.values() if each.gated)
    if any(each.verdict == "worse" for each in pooled):
        verdict = "worse"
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
        changed_cases=[] if ranked else changed_cases(contrasts, confirmations, detail.limit),
        slices=slices(contrasts, detail.slice, options.margin, confirmations),
        suites=[] if ranked else suite_totals(found),
        pooled=pooled,
        scorer_changes=list(changes.values()),
        warnings=warnings,
        stopped_early=stopped,
        notes=[*[_OVERSTATED] * stopped, *dict.fromkeys(line for pair in pairs for line in left_out(pair))],
    )
