"""Splits each failure cause in a run's summary, such as "score failed: judge", into kinds with similar reasons."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.holdout import flag_held_out
from trialkit.records.run_summaries import FailureCause, FailureExample, FailureKind, VariantSummary
from trialkit.records.runs import Run
from trialkit.records.trials import TrialStatus
from trialkit.store.database import Store
from trialkit.store.trial_queries import get_case_id, query_summaries
from trialkit.store.trials import TrialKey

HELD_OUT = "held-out cases"
"""The kind of every failure on a held-out case. Its reason is not read."""
MIN_FAILURES_TO_SPLIT = 6

_MAX_EXAMPLES = 3

_CauseKey = tuple[str, TrialStatus]


class FailureReason(NamedTuple):
    """One cause of one trial's failure."""

    key: TrialKey
    trial_id: str
    status: TrialStatus
    cause: str
    detail: str
    is_held_out: bool
    kind: str = ""
    """Empty if its cause is not split into kinds."""


def add_failure_kinds(
    store: Store, run: Run, eval_index: int, results: Sequence[VariantSummary]
) -> list[VariantSummary]:
    """Return an eval's results, in the order of its variants, with kinds and without examples of held-out failures."""
    info = run.evals[eval_index]
    if not info.holdout and not _find_causes_to_split(results):
        return list(results)

    # These are by variant and cause, and then by kind. The kind "" stands for the whole cause.
    counts: defaultdict[tuple[int, _CauseKey], Counter[str]] = defaultdict(Counter)
    examples: defaultdict[tuple[int, _CauseKey, str], list[FailureExample]] = defaultdict(list)
    listed_causes = {(cause.cause, cause.status) for result in results for cause in result.causes}
    for reason in iter_classified_reasons(store, run, eval_index, results):
        cause_key = (reason.cause, reason.status)
        if cause_key not in listed_causes:
            continue
        if reason.kind:
            counts[reason.key.variant, cause_key][reason.kind] += 1
        for kind in {"", reason.kind}:
            kept = examples[reason.key.variant, cause_key, kind]
            if len(kept) < _MAX_EXAMPLES and not reason.is_held_out:
                case_id = get_case_id(store.db, info.dataset, reason.key.position)
                kept.append(FailureExample(reason.trial_id, case_id, reason.detail))

    def add_kinds(variant: int, cause: FailureCause) -> FailureCause:
        cause_key = (cause.cause, cause.status)
        kind_counts = counts[variant, cause_key].most_common()
        kinds = [FailureKind(name, count, examples[variant, cause_key, name]) for name, count in kind_counts]
        if info.holdout and cause.status == "failed":
            return replace(cause, kinds=kinds, examples=examples[variant, cause_key, ""])
        return replace(cause, kinds=kinds)

    return [
        replace(result, causes=[add_kinds(variant, cause) for cause in result.causes])
        for variant, result in enumerate(results)
    ]


def iter_classified_reasons(
    store: Store, run: Run, eval_index: int, results: Sequence[VariantSummary]
) -> Iterator[FailureReason]:
    """Yield every reason of an eval's failures, with its kind. Its variants all share the same kinds."""
    held_out_flags = flag_held_out(store, run.evals[eval_index])
    causes_to_split = _find_causes_to_split(results)
    if not causes_to_split:
        yield from _iter_reasons(store, run, eval_index, held_out_flags)
        return

    from trialkit.analysis.reason_clusters import ReasonKinds, ReasonSample  # Most runs do not need it.

    samples: defaultdict[_CauseKey, ReasonSample] = defaultdict(ReasonSample)
    for reason in _iter_reasons(store, run, eval_index, held_out_flags):
        if (reason.cause, reason.status) in causes_to_split and not reason.is_held_out:
            samples[reason.cause, reason.status].add(reason.detail)
    kinds_by_cause = {cause_key: ReasonKinds(sample.reasons) for cause_key, sample in samples.items()}

    for reason in _iter_reasons(store, run, eval_index, held_out_flags):
        kinds = kinds_by_cause.get((reason.cause, reason.status))
        if kinds is None or len(kinds) < 2:
            yield reason
        elif reason.is_held_out:
            yield reason._replace(kind=HELD_OUT)
        else:
            yield reason._replace(kind=kinds.classify(reason.detail))


def _find_causes_to_split(results: Sequence[VariantSummary]) -> set[_CauseKey]:
    """Return the causes that have too many failures for their examples to show."""
    counts: Counter[_CauseKey] = Counter()
    for result in results:
        for cause in result.causes:
            counts[cause.cause, cause.status] += cause.count
    return {cause_key for cause_key, count in counts.items() if count >= MIN_FAILURES_TO_SPLIT}


def _iter_reasons(store: Store, run: Run, eval_index: int, held_out_flags: bytes) -> Iterator[FailureReason]:
    positions = range(run.evals[eval_index].cases)
    for status in ("failed", "errored"):
        for key, summary in query_summaries(store.db, run, status=status, eval=eval_index, positions=positions):
            for cause, detail in dict(summary.failure_causes).items():
                yield FailureReason(key, summary.id, summary.status, cause, detail, bool(held_out_flags[key.position]))
