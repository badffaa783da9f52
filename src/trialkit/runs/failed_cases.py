"""Selects the cases and variants of an earlier run that `run --failed` runs again."""

from collections.abc import Container, Iterable, Iterator

from trialkit.config.eval_loaders import is_alias
from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.errors import NothingToRun
from trialkit.masking.secrets import Secrets
from trialkit.project.config import Config
from trialkit.records.cases import Case, Variant
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.values.jsonable import canonical_json


class FailedCases:
    """The case ids and variants of one eval that are to run again.

    They come from the store, where secrets are masked. So the current cases and variants are masked before they are
    compared with them.
    """

    def __init__(self, case_ids: Container[str], variants: Iterable[Variant]) -> None:
        self._case_ids = case_ids
        self._variants = {canonical_json(variant) for variant in variants}

    def filter_cases(self, cases: Iterable[Case], secrets: Secrets) -> Iterator[Case]:
        return (case for case in cases if secrets.mask(case.id) in self._case_ids)

    def filter_variants(self, variants: Iterable[Variant], secrets: Secrets) -> list[Variant]:
        return [variant for variant in variants if canonical_json(secrets.masked(variant)) in self._variants]


def find_failed_cases(store: Store, run: Run) -> dict[str, FailedCases]:
    """Return, by the name of each eval, the cases and variants that had a failed or errored trial."""
    failed_by_eval = {}
    for eval_index, info in enumerate(run.evals):
        case_ids = DiskBackedDict()
        variants = {}
        for variant_index, variant in enumerate(info.variants):
            for case_id, trials in store.trials.by_case(run, eval_index, variant_index):
                if any(trial.status in ("failed", "errored") for trial in trials):
                    case_ids.add(case_id)
                    variants[variant_index] = variant
        if variants:
            failed_by_eval[info.name] = FailedCases(case_ids, variants.values())
    if not failed_by_eval:
        raise NothingToRun(f"nothing failed or errored in run {run.id}")
    return failed_by_eval


def paths_for_rerun(run: Run, config: Config) -> list[str]:
    """Return the paths in which to look for an earlier run's evals. No paths means the whole project.

    Searching the project finds Python evals even if they have moved. It may not find an alias, a saved benchmark or
    another loader's file, so a run that had one of those names all its files.
    """
    paths = []
    search_finds_all = True
    for info in run.evals:
        file = config.root / info.file
        paths.append(info.file if is_alias(info.file) else str(file))
        if info.file and (file.suffix != ".py" or file.is_relative_to(config.store)):
            search_finds_all = False
    return [] if search_finds_all else paths


def recall_failed_cases(store: Store, run: Run) -> dict[str, FailedCases]:
    """For a run that was itself started with `--failed`, return the cases and variants that it selected."""
    failed_by_eval = {}
    for info in run.evals:
        case_ids = DiskBackedDict()
        for case_id, _ in store.cases.digests(info.dataset):
            case_ids.add(case_id)
        failed_by_eval[info.name] = FailedCases(case_ids, info.variants)
    return failed_by_eval
