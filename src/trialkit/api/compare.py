"""`trialkit compare` and `tk.compare`."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.comparison import RunInStore, compare_runs
from trialkit.analysis.ranking import compare_variants, rank_runs
from trialkit.api.run_result import RunResult
from trialkit.api.stored import PathLike, StoredRun, opened_run, store_folder
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, did_you_mean
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions
from trialkit.store.database import Store

_OPTIONS = (*GateOptions.__struct_fields__, *DisplayOptions.__struct_fields__, "max_errors")


def compare(
    *runs: RunResult | PathLike,
    by: str | None = None,
    project: str | Sequence[str] = (),
    rank: bool = False,
    config: PathLike | None = None,
    **options: Any,
) -> Comparison:
    """Compare two runs (base, then head), or one run's variants along the axis `by`, or rank three or more.

    A run is what `tk.run` returns, an id, `last~N`, a bundle, a folder of results, or a glob of those two. Options are
    the flags of `trialkit compare`, as in `gate="faithful", fail_on=["worse", "lost"], slice="topic"`. It raises
    UsageError where the command would exit with 2. A failed gate raises nothing: see `status` and `reasons`.
    """
    for name in options.keys() - _OPTIONS:
        raise UsageError(f'tk.compare has no option "{name}".{did_you_mean(name, _OPTIONS)}')
    given = {
        k: [v] if isinstance(v, str) and k in ("gate", "fail_on", "slice") else v
        for k, v in options.items()
        if v is not None
    }
    gate, detail = decode_options(given, GateOptions), decode_options(given, DisplayOptions)
    limit = (
        {"max_errors": decode_options({"max_errors": given["max_errors"]}, Settings).max_errors}
        if "max_errors" in given
        else {}
    )
    projects = [project] if isinstance(project, str) else list(project)
    references = [each for run in runs for each in _expanded(run)]
    with ExitStack() as stack:
        opened = [
            (_name(each), stack.enter_context(_opened(each, config)))
            for each in references or ["last"] * (not projects)
        ]
        opened += [(name, stack.enter_context(_latest_of(name, config))) for name in projects]
        opened = [(name, (store, replace(run, settings=run.settings | limit))) for name, (store, run) in opened]
        if len(opened) == 1:
            return compare_variants(opened[0][1], by, gate, detail, rank)
        if by:
            raise UsageError(f"--by compares the variants of one run. For a field of the cases, use --slice {by}.")
        if len(opened) == 2 and not (rank or projects) and len(references) == len(runs):
            return compare_runs(opened[0][1], opened[1][1], gate, detail=detail)
        if len(named := dict(opened)) < len(opened):
            raise UsageError("a run is named twice in this ranking")
        return rank_runs(named, gate, detail)


def _expanded(run: RunResult | PathLike) -> Iterable[RunResult | str]:
    if isinstance(run, RunResult):
        return [run]
    if not isinstance(run, str | os.PathLike):
        raise UsageError(f"tk.compare takes runs, their ids and paths, not {run!r:.80}")
    if glob.escape(reference := os.fspath(run)) == reference or Path(reference).exists():
        return [reference]
    if not (paths := sorted(glob.glob(reference, recursive=True))):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        raise UsageError(f"nothing matches {reference}")
    return paths


def path_of(run: str) -> str:
    """The file or folder that holds a run, or nothing if it is an id."""
    path = os.path.expanduser(str(next(iter(_expanded(run)))))  # noqa: PTH111 (Path's raises for an unknown user)
    return path if os.path.exists(path) else ""  # noqa: PTH110 (Path's raises for a name that is too long)


def _name(run: RunResult | str) -> str:
    return run.id if isinstance(run, RunResult) else run.rstrip("/")


@contextmanager
def _opened(run: RunResult | str, config: PathLike | None) -> Iterator[RunInStore]:
    if isinstance(run, RunResult):
        with StoredRun.of(run).opened() as store:
            yield store, store.runs.get(run.id)
    else:
        with opened_run(run, config) as stored:
            yield stored


@contextmanager
def _latest_of(project: str, config: PathLike | None) -> Iterator[RunInStore]:
    with Store(store_folder(config)) as store:
        if not (run := next((run for run in store.runs.history() if run.project == project), None)):
            raise UsageError(f'project "{project}" has no run yet. Start one with `trialkit run --project {project}`.')
        yield store, run
