"""Explains the errors and unfinished trials that keep a comparison from giving a verdict."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.sides import Side
from trialkit.analysis.queries import join_failure_causes
from trialkit.analysis.run_verdict import find_pass_blockers
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.run_summaries import VariantSummary
from trialkit.values.text import truncate

_MAX_ERRORS_PER_SIDE = 2


def explain_unknown_results(pair: Pair) -> str:
    """Return text to add to a sentence, such as ` (2 cancelled at head)`, or an empty string."""
    parts: list[str] = []
    for side, default_name in ((pair.base, "base"), (pair.head, "head")):
        name = side.label or default_name
        parts.extend(islice(_describe_errors(side, name), _MAX_ERRORS_PER_SIDE))
        for status in ("unscored", "cancelled"):
            if side.summary.counts[status]:
                parts.append(f"{side.summary.counts[status]:,} {status} at {name}")
    if len(pair.newly_skipped):
        parts.append(f"{len(pair.newly_skipped):,} newly skipped")
    return f" ({'; '.join(parts)})" if parts else ""


def find_run_blockers(sides: Sequence[Side], name: str, *, as_base: bool = False) -> list[str]:
    """Return what keeps the sides of one run from giving a pass. A base may crash, because head may be the fix."""
    if not sides:
        return []
    run = sides[0].run
    if as_base:
        reasons = find_pass_blockers(run, [_without_crashes(side) for side in sides])
        if run.stopped_early and not run.base_of:
            reasons.append("it was stopped early by --until-decided, so it cannot be a baseline")
    else:
        reasons = find_pass_blockers(run, [side.summary for side in sides])
        reasons.extend(f"{file} did not load" for file in run.load_errors)

    errors = (error for side in sides for error in _describe_errors(side, side.label or name, external_only=as_base))
    first_error = next(errors, "")
    blockers = []
    for reason in reasons:
        if "errored" in reason:
            blockers.append(f"{name}: {reason} ({first_error})")
        else:
            blockers.append(f"{name}: {reason}")
    return blockers


def _describe_errors(side: Side, name: str, external_only: bool = False) -> Iterator[str]:
    for cause in side.summary.causes:
        if cause.status != "errored":
            continue
        example = cause.examples[0]
        if external_only and _is_crash(side, example.trial):
            continue
        description = join_failure_causes([(cause.cause, example.detail)])
        yield f"{cause.count:,} at {name}: {truncate(description, 200)}"


def _is_crash(side: Side, trial_id: str) -> bool:
    trial = side.store.trials.get_summary(trial_id)
    return trial is not None and trial.error in APP_ERROR_SOURCES


def _without_crashes(side: Side) -> VariantSummary:
    counts = dict(side.summary.counts)
    counts["errored"] -= side.crash_count
    return replace(side.summary, counts=counts)
