"""Whether a comparison's gate holds. It passes or fails only where it would whatever the unknown trials had done."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from trialkit.analysis.gate import list_measure_names, match_measures
from trialkit.analysis.paired.differences import ROUNDING, SEEN, WAYS, Confirmations, PairedTest
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.pooling import Pool, pooled_differences
from trialkit.analysis.paired.side_arrays import CRASHED, Side
from trialkit.analysis.run_verdict import find_pass_blockers
from trialkit.errors import APP_ERROR_SOURCES, UsageError, did_you_mean, quote_names
from trialkit.records.comparisons import Difference, GateOptions
from trialkit.records.run_summaries import VariantSummary
from trialkit.stats.paired import holm_adjust
from trialkit.values.text import pluralize, truncate


def contrasts_of(pairs: Sequence[Pair], options: GateOptions) -> list[PairedTest]:
    known = list({m: None for pair in pairs for side in (pair.base, pair.head) for m in list_measure_names(side.tally)})
    for name in options.gate if pairs else ():
        if not match_measures(name, known):
            errors = (each for pair in pairs for s in (pair.base, pair.head) for each in s.aggregated.errors.items())
            hint = next((f' The aggregate "{which}" {error}.' for which, error in errors), did_you_mean(name, known))
            raise UsageError(f"--gate {name}: the measures are {quote_names(known)}.{hint}")
    contrasts = []
    for pair in pairs:
        gated = (
            [m for name in options.gate for m in match_measures(name, pair.measures)]
            if options.gate
            else pair.gated_by_default()
        )
        contrasts += [PairedTest(pair, measure, measure in gated) for measure in pair.measures]
    if options.drop and options.drop > 1 and all(c.kind in ("rate", "score") for c in contrasts if c.gated):
        raise UsageError(f"no rate can drop by {options.drop:g}. For points, write drop={options.drop:g}%")
    return contrasts


def adjusted(contrasts: Sequence[PairedTest], way: int) -> dict[PairedTest, float]:
    """Holm's p values of the gated measures."""
    gated = [contrast for contrast in contrasts if contrast.gated]
    return dict(zip(gated, holm_adjust([contrast.reading(way).p for contrast in gated]), strict=True))


def judge(
    found: dict[PairedTest, Difference],
    pools: Sequence[Pool],
    options: GateOptions,
    confirmations: Confirmations,
    stopped: bool,
    gating: bool,
) -> tuple[list[str], list[str]]:
    """Why the gate fails, and why it cannot be said to hold."""
    gated = [contrast for contrast in found if contrast.gated]
    ways = []
    for way in WAYS:
        broken = []
        for contrast, p in adjusted(list(found), way).items():
            # The verdict that stopped a run rests on the cases before it, all of which were known.
            as_seen = way == SEEN or (stopped and found[contrast].verdict == "worse")
            verdict = found[contrast].verdict if as_seen else contrast.verdict(way, p, options.margin)
            if verdict == "better" and not contrast.open:
                verdict = found[contrast].verdict  # A gain that is due to changed scorers has been withdrawn there.
            broken += [
                f"{contrast.pair.title}: {why}" for why in _broken(contrast, way, verdict, p, options, confirmations)
            ]
        if not broken and "worse" in options.rules:
            broken.extend(_worse_together(pools, gated, way, options.margin))
        ways.append(broken)
    doubts = [why for contrast in gated for why in _unjudged(contrast)]
    if all(ways) and gating:
        return ways[SEEN], doubts
    if any(ways) and gating:
        unknown = {c.pair: c.open for c in gated if c.open}
        doubts += [
            f"{pair.title}: the gate turns on {pluralize(n, 'case')} with no sure result{causes(pair)}"
            for pair, n in unknown.items()
        ]
    return [], doubts


def _worse_together(pools: Sequence[Pool], gated: Sequence[PairedTest], way: int, margin: float) -> Iterator[str]:
    for pooled in pooled_differences(pools, gated, way, margin):
        if pooled.verdict == "worse":
            what = "the pass rate" if pooled.measure == "pass_rate" else pooled.measure
            figures = f"{pooled.diff:+.3g}, p = {pooled.p_adjusted:.2g}"
            yield f"{pooled.title}: {what} is worse over {pooled.evals:,} evals together ({figures})"


def _broken(
    contrast: PairedTest, way: int, verdict: str, p: float, options: GateOptions, confirmations: Confirmations
) -> Iterator[str]:
    what = "the pass rate" if contrast.measure == "pass_rate" else contrast.measure
    rules, interval, shown = options.rules, contrast.reading(way).interval, contrast.shown(confirmations, way)
    if not interval:
        return
    if "worse" in rules and verdict == "worse":
        yield f"{what} is worse ({interval.mean:+.3g}, p = {p:.2g})"
    confirmed = [contrast.pair.case_id(index) for index, found in shown.items() if found == "confirmed"]
    if (
        "worse" in rules
        and confirmed
        and (contrast.measure == "pass_rate" or (options.gate and contrast.kind != "metric"))
    ):
        yield f"{pluralize(len(confirmed), 'case')} broke, and stayed broken when run again: {quote_names(confirmed)}"
    if "inconclusive" in rules and verdict == "inconclusive":
        yield f"{what} is inconclusive (--fail-on inconclusive)"
    if "regression" in rules and (regressed := len(contrast.regressed(way)) - list(shown.values()).count("flaky")):
        yield f"{pluralize(regressed, 'case')} regressed in {what} (--fail-on regression)"
    if "regression" in rules and contrast.kind == "aggregate" and interval.mean < -ROUNDING:
        yield f"{what} fell by {-interval.mean:.3g} (--fail-on regression)"
    if options.drop and interval.mean * contrast.sign <= -options.drop * (1 - ROUNDING):
        yield f"{what} is worse by {abs(interval.mean):.3g} (--fail-on drop={options.drop:g})"


def _unjudged(contrast: PairedTest) -> Iterator[str]:
    pair, name, interval = contrast.pair, contrast.measure, contrast.reading().interval
    if not len(pair.at_head):
        counts = {"only at base": len(pair.removed), "only at head": pair.new, "edited": len(pair.changed)}
        yield f"{pair.title}: no case in common ({', '.join(f'{n:,} {how}' for how, n in counts.items() if n)})"
    elif len(pair.changed) > len(pair.at_head):
        yield (
            f"{pair.title}: most cases ({len(pair.changed):,}) were edited between the runs, and were not compared. "
            "Run base on today's cases, as `run --base` with a git ref does."
        )
    elif pair.base.never_started:
        yield f"{pair.title}: base did not finish one trial without an error{causes(pair)}"
    elif contrast.kind == "aggregate" and (contrast.open or not interval):
        yield f"{pair.title}: {name} is an aggregate, which pairs only where both sides finished the very same cases"
    elif not interval:
        yield f"{pair.title}: no case has a value of {name} on both sides{causes(pair)}"


def one_sided(pairs: Sequence[Pair], options: GateOptions) -> Iterator[str]:
    """A measure that was named for the gate, and that a side lacks."""
    for pair in pairs:
        for name in options.gate:
            for measure in match_measures(name, pair.base.measures | pair.head.measures):
                if measure not in pair.measures:
                    lacking = "head" if measure in pair.base.measures else "base"
                    yield f"{pair.title}: {measure} is gated, and {lacking} lacks it"


def causes(pair: Pair) -> str:
    parts = [part for side, name in ((pair.base, "base"), (pair.head, "head")) for part in _unknown(side, name)]
    parts += [f"{len(pair.newly_skipped):,} newly skipped"] if len(pair.newly_skipped) else []
    return f" ({'; '.join(parts)})" if parts else ""


def _errors(side: Side, name: str, outside_only: bool = False) -> Iterator[str]:
    for cause in side.tally.causes:
        example = cause.examples[0]
        brief = side.store.trials.get_summary(example.trial) if outside_only else None
        if cause.status == "errored" and not (brief and brief.error in APP_ERROR_SOURCES):
            yield f"{cause.count:,} at {name}: {truncate(': '.join(filter(None, [cause.cause, example.detail])), 200)}"


def _unknown(side: Side, name: str) -> Iterator[str]:
    tally, name = side.tally, side.label or name
    yield from islice(_errors(side, name), 2)
    for status in ("unscored", "cancelled"):
        if tally.counts[status]:
            yield f"{tally.counts[status]:,} {status} at {name}"


def run_obstacles(sides: Sequence[Side], name: str, *, as_base: bool = False) -> list[str]:
    """What keeps the sides of one run from giving a pass. Base may crash, since head may be the fix."""
    if not sides:
        return []
    run, tallies = sides[0].run, [_less_crashes(side) if as_base else side.tally for side in sides]
    reasons = find_pass_blockers(run, tallies) + [f"{file} did not load" for file in ([] if as_base else run.broken)]
    if as_base and run.stopped_early and not run.base_of:
        reasons.append("it was stopped early by --until-decided, so it is no baseline")
    cause = next((part for side in sides for part in _errors(side, side.label or name, as_base)), "")
    return [f"{name}: {why}" + f" ({cause})" * ("errored" in why) for why in reasons]


def _less_crashes(side: Side) -> VariantSummary:
    counts = side.tally.counts
    return replace(side.tally, counts=counts | {"errored": counts["errored"] - int(side.ended(CRASHED).sum())})
