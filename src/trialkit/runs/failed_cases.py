"""What `run --failed` picks out of an earlier run."""

from collections.abc import Container
from typing import NamedTuple

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.errors import NothingToRun
from trialkit.records.cases import Variant
from trialkit.records.runs import Run
from trialkit.store.database import Store


class FailedCases(NamedTuple):
    """The part of an eval that an earlier run picks out."""

    cases: Container[str]
    variants: list[Variant]


def find_failed_cases(store: Store, run: Run) -> dict[str, FailedCases]:
    """For each eval, the cases and the variants that had a failed or an errored trial."""
    only = {}
    for index, info in enumerate(run.evals):
        cases, variants = DiskBackedDict(), {}
        for at, variant in enumerate(info.variants):
            for case, briefs in store.trials.by_case(run, index, at):
                if any(brief.status in ("failed", "errored") for brief in briefs):
                    cases.add(case)
                    variants[at] = variant
        if variants:
            only[info.name] = FailedCases(cases, list(variants.values()))
    if not only:
        raise NothingToRun(f"nothing failed or errored in run {run.id}")
    return only
