"""`trialkit agreement`: measure how well a run's judges agree with its reviewers, and they with each other."""

from trialkit.analysis.agreement import Agreement, compute_agreements
from trialkit.analysis.reviewer_agreement import ReviewerAgreement, compare_reviewers
from trialkit.api.stored import open_run
from trialkit.api.stored_run import PathLike
from trialkit.errors import UsageError, quote_names


def measure_judges(
    run: str, scores: list[str], against: str | None = None, config: PathLike | None = None
) -> tuple[str, list[Agreement], list[ReviewerAgreement]]:
    """Return the run's id, an Agreement for each computed score that has manual grades, and the reviewers' agreement.

    `scores` limits the result to those names. `against` names a manual score to use as the ground truth. Without it,
    the ground truth is the manual grades that override each score.
    """
    with open_run(run, config) as (store, record):
        results = list(compute_agreements(store, record, scores, against))
        between_reviewers = compare_reviewers(store, record, scores)

    measures = [result.measure for result in results]
    if not against:
        measures += [result.measure for result in between_reviewers]
    measured = set()
    for measure in measures:
        measured.add(measure)
        measured.add(measure.partition("[")[0])  # The score's name without its grading variant.
    missing = [name for name in scores if name not in measured]
    if measured and not missing:
        return record.id, results, between_reviewers

    subject = quote_names(missing) if scores else "any computed score"
    if against:
        message = f'run {record.id} has no manual grades of "{against}" to set against {subject}.'
    else:
        message = f"run {record.id} has no manual grades for {subject}."
    message += " `trialkit grade --sample N --file FILE` draws trials to grade."
    manual_scores = [scorer.name for info in record.evals for scorer in info.scorers if scorer.manual]
    if manual_scores and not against:
        message += f" To measure against {quote_names(manual_scores)}, give --against."
    raise UsageError(message)
