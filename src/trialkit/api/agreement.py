"""`trialkit agreement`."""

from trialkit.analysis.agreement import Agreement, agreements
from trialkit.api.stored import PathLike, opened_run
from trialkit.errors import UsageError, quote_names


def measure_judges(
    run: str, scores: list[str], against: str | None = None, config: PathLike | None = None
) -> tuple[str, list[Agreement]]:
    """The run's id, and how each computed score that has manual grades agrees with them."""
    with opened_run(run, config) as (store, record):
        found = list(agreements(store, record, scores, against))
    measured = {name for each in found for name in (each.measure, each.measure.partition("[")[0])}
    if found and measured >= set(scores):
        return record.id, found
    what = quote_names(name for name in scores if name not in measured) if scores else "any computed score"
    declared = [scorer.name for info in record.evals for scorer in info.scorers if scorer.manual]
    other = f" To measure against {quote_names(declared)}, give --against." if declared and not against else ""
    kind = f'of "{against}" to set against' if against else "for"
    raise UsageError(
        f"run {record.id} has no manual grades {kind} {what}. "
        f"`trialkit grade --sample N --file FILE` draws trials to grade.{other}"
    )
