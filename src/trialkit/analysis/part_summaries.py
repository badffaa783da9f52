"""Summarises the development and the held-out cases of a variant separately."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress

from msgspec.structs import replace

from trialkit.analysis.variant_summary import summarise_variant
from trialkit.records.cases import Part
from trialkit.records.run_summaries import AggregateResults, PartSummary, VariantSummary
from trialkit.records.runs import EvalInfo
from trialkit.store.batches import Batch
from trialkit.views.numbers import format_percent
from trialkit.views.run_summary import format_result_title

_PARTS_BY_FLAG: dict[int, Part] = {0: "development", 1: "held-out"}


def summarise_parts(
    info: EvalInfo, held_out_flags: bytes, read_batches: Callable[[], Iterable[Batch]], clusters: Sequence[int]
) -> list[PartSummary]:
    """Return the figures of both parts, or nothing if the eval has no `holdout=`. Flags are by a case's position."""
    if not info.holdout:
        return []
    parts = []
    for flag, part in _PARTS_BY_FLAG.items():
        result = summarise_variant(
            replace(info, cases=held_out_flags.count(flag)),
            {},
            _keep_cases_with_flag(read_batches(), held_out_flags, flag),
            clusters=clusters,
            get_case_id=str,  # This is only for examples of failures, which a part does not keep.
            aggregates=AggregateResults(),
        )
        parts.append(PartSummary(part, result.cases, result.counts, result.pass_rate, result.scores))
    return parts


def describe_gaps_between_parts(results: Iterable[VariantSummary]) -> Iterator[str]:
    """Yield a warning for each variant whose development pass rate is so much higher that the intervals do not meet."""
    for result in results:
        if not result.parts:
            continue
        development, held_out = (part.pass_rate for part in result.parts)
        if development.low is None or held_out.high is None or development.low <= held_out.high:
            continue
        yield (
            f"{format_result_title(result)} passes {format_percent(development.mean or 0)} of the development cases "
            f"and only {format_percent(held_out.mean or 0)} of the held-out ones. It may be overfitted to the former."
        )


def _keep_cases_with_flag(batches: Iterable[Batch], flags: bytes, wanted: int) -> Iterator[Batch]:
    for batch in batches:
        is_kept = [flags[position] == wanted for position in batch.positions]
        if any(is_kept):
            yield Batch(list(compress(batch.positions, is_kept)), list(compress(batch.summaries, is_kept)))
