"""`trialkit import`: add a run from a bundle, a table, another tool's log or another store to a store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence
from trialkit.analysis.summary import COMPARISON, aggregates_key, summarise
from trialkit.api.stored_run import PathLike, StoredRun, store_folder, store_in
from trialkit.errors import UsageError
from trialkit.formats.importers.loading import open_results
from trialkit.formats.importers.options import ImportOptions, TableOptions
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.store_transfer import merge_into_store, read_from_store
from trialkit.records.comparisons import Comparison
from trialkit.records.failure_groups import ANALYSES, Analysis
from trialkit.records.run_summaries import AggregateResults
from trialkit.records.runs import ScorerInfo
from trialkit.store.added_scores import ADDED_SCORE_PREFIX
from trialkit.store.database import Store

_temporary_stores: dict[tuple[Path, int, int], tuple[TemporaryDirectory[str], str]] = {}
"""Maps a file's path, size and modification time to the store that it was imported into, and the id of its run.

The stores last as long as the process, because a StoredRun reads its trials on demand.
"""


class ImportResult(NamedTuple):
    """An imported run, as it now is in the store."""

    run: StoredRun
    changed: bool
    """False if the store already had all of it."""


def import_run(
    path: Path, config: PathLike | None = None, columns: TableOptions | None = None, naming: ImportOptions | None = None
) -> ImportResult:
    """Add a file's results, or the last run of a folder of results, to the project's store."""
    with _open_source(path, columns or TableOptions(), naming or ImportOptions()) as portable:
        return add_to_store(portable, store_folder(config))


def import_into_temporary_store(path: Path) -> tuple[Path, str]:
    """Make a file's run readable without changing the project's store. Return the new store, and the run's id."""
    stat = path.stat()
    key = (path.resolve(), stat.st_size, stat.st_mtime_ns)
    if key not in _temporary_stores:
        with _open_source(path, TableOptions(), ImportOptions()) as portable:
            folder = TemporaryDirectory(prefix="trialkit-")
            imported = add_to_store(portable, Path(folder.name))
        _temporary_stores[key] = (folder, imported.run.id)
    folder, run_id = _temporary_stores[key]
    return Path(folder.name), run_id


def add_to_store(portable: PortableRun, folder: Path, overrule: bool = False) -> ImportResult:
    """Add a run to the store in `folder`, and compute its summary from its trials.

    With `overrule`, its manual grades that name no reviewer count as newer than those in the store.
    """
    _check_derived_results(portable)
    with Store(folder, create=True) as store:
        changed = merge_into_store(portable, store, overrule)
        run = store.runs.get(portable.run.id)
        comparison_is_outdated = changed and run.base is not None
        if comparison_is_outdated:
            from trialkit.analysis.comparison import update_stored_comparison

            update_stored_comparison(store, run)
        if comparison_is_outdated or store.runs.summary(run.id) is None:
            store.runs.save(run, summarise(store, run))
    return ImportResult(StoredRun.load(folder, run.id), changed)


def _check_derived_results(portable: PortableRun) -> None:
    """Reject a damaged comparison or aggregate. Once stored, it would break every later listing of the store."""
    expected_types: dict[str, type] = {COMPARISON: Comparison, BASELINE_EVIDENCE: BaselineEvidence}
    expected_types[ANALYSES] = list[Analysis]
    for eval_index, info in enumerate(portable.run.evals):
        for variant_index in range(len(info.variants)):
            expected_types[aggregates_key(eval_index, variant_index)] = AggregateResults
    for name in portable.findings:
        if name.startswith(ADDED_SCORE_PREFIX):
            expected_types[name] = ScorerInfo
    for name in expected_types.keys() & portable.findings.keys():
        try:
            msgspec.convert(portable.findings[name], expected_types[name])
        except msgspec.ValidationError as error:
            raise UsageError(
                f'run {portable.run.id} cannot be imported: its result "{name}" is damaged: {error}'
            ) from None
    if portable.base:
        _check_derived_results(portable.base)


@contextmanager
def _open_source(path: Path, columns: TableOptions, naming: ImportOptions) -> Iterator[PortableRun]:
    folder = store_in(path)
    if folder is None:
        with open_results(path, columns, naming) as portable:
            yield portable
        return
    if columns != TableOptions() or naming != ImportOptions():
        raise UsageError(f"{path}: a stored run is imported as it is, so it takes no flags")
    with Store(folder) as store:
        yield read_from_store(store, store.runs.get("last"))
