"""The page that shows how well a run's judges agree with manual grades."""

from typing import NamedTuple

from trialkit.analysis.agreement import Agreement, compute_agreements
from trialkit.pages.memo import memoize
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site
from trialkit.records.runs import Run


class AgreementRow(NamedTuple):
    """How well one computed score agrees with manual grades."""

    manual_score: str | None
    """The manual score that it is compared with, or None if it is compared with its own manual overrides."""
    agreement: Agreement


def build_agreement_page(site: Site, query: Query, run_id: str) -> Page:
    run = site.get_run(run_id)
    return Page("agreement.html", f"Judges of run {run.id}", {"run": run, "rows": measure_agreement(site, run)})


def measure_agreement(site: Site, run: Run) -> list[AgreementRow]:
    """Compare each computed score with its manual overrides, and with each manual score."""
    manual_scores = dict.fromkeys(scorer.name for info in run.evals for scorer in info.scorers if scorer.manual)

    def compute() -> list[AgreementRow]:
        rows = []
        for manual_score in (None, *manual_scores):
            for agreement in compute_agreements(site.store, run, [], manual_score):
                rows.append(AgreementRow(manual_score, agreement))
        return rows

    return memoize(site.store, "agreement", compute, [run])
