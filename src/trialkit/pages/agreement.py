"""The page that shows how well a run's judges agree with its reviewers, and they with each other."""

from typing import NamedTuple

from trialkit.analysis.agreement import Agreement, compute_agreements
from trialkit.analysis.reviewer_agreement import compare_reviewers
from trialkit.pages.memo import memoize
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site
from trialkit.records.runs import Run
from trialkit.store.added_scores import with_added_scores


class AgreementRow(NamedTuple):
    """How well one computed score agrees with manual grades."""

    manual_score: str | None
    """The manual score that it is compared with, or None if it is compared with its own manual overrides."""
    agreement: Agreement


def build_agreement_page(site: Site, query: Query, run_id: str) -> Page:
    run = site.get_run(run_id)
    context = {
        "run": run,
        "rows": measure_agreement(site, run),
        "between_reviewers": compare_reviewers(site.store, run, []),
    }
    return Page("agreement.html", f"Judges of run {run.id}", context)


def measure_agreement(site: Site, run: Run) -> list[AgreementRow]:
    """Compare each computed score with its manual overrides, and with each manual score."""
    evals = with_added_scores(site.store, run).evals
    manual_scores = dict.fromkeys(scorer.name for info in evals for scorer in info.scorers if scorer.manual)

    def compute() -> list[AgreementRow]:
        rows = []
        for manual_score in (None, *manual_scores):
            for agreement in compute_agreements(site.store, run, [], manual_score):
                rows.append(AgreementRow(manual_score, agreement))
        return rows

    return memoize(site.store, "agreement", compute, [run])
