"""`trialkit compare` and `tk.compare`: open the named runs, and choose the kind of comparison to make."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.comparison import RunInStore, compare_runs
from trialkit.analysis.ranking import compare_variants, rank_runs
from trialkit.api.run_result import RunResult
from trialkit.api.stored import open_run
from trialkit.api.stored_run import PathLike, StoredRun, store_folder
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, did_you_mean
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions
from trialkit.store.database import Store

_OPTIONS = (*GateOptions.__struct_fields__, *DisplayOptions.__struct_fields__, "max_errors")

_LIST_OPTIONS = ("gate", "fail_on", "slice")
"""Options that take a list, and for which a single string may stand."""


def compare(
    *runs: RunResult | PathLike,
    by: str | None = None,
    project: str | Sequence[str] = (),
    rank: bool = False,
    config: PathLike | None = None,
    **options: Any,
) -> Comparison:
    """Compare two runs (base, then head), or one run's variants along the axis `by`, or rank three or more runs.

    A run is what `tk.run` returns, an id, `last~N`, a bundle, a folder of results, or a glob of bundles or folders.
    Options are the flags of `trialkit compare`, as in `gate="faithful", fail_on=["worse", "lost"], slice="topic"`.
    Raises UsageError where the command would exit with 2. A failed gate raises nothing: see `status` and `reasons`.
    """
    options = _normalize_options(options)
    gate = decode_options(options, GateOptions)
    display = decode_options(options, DisplayOptions)
    overrides = {}
    if "max_errors" in options:
        overrides["max_errors"] = decode_options({"max_errors": options["max_errors"]}, Settings).max_errors

    projects = [project] if isinstance(project, str) else list(project)
    references = [reference for run in runs for reference in _expand_glob(run)]
    # Globs and projects have no order that says which run is the base, so even two such runs are ranked.
    has_base_and_head = len(runs) == len(references) == 2 and not projects
    if not references and not projects:
        references = ["last"]

    with ExitStack() as stack:
        sources = [(_display_name(reference), _open_reference(reference, config)) for reference in references]
        sources += [(name, _open_latest_run(name, config)) for name in projects]
        names = []
        opened: list[RunInStore] = []
        for name, source in sources:
            store, run = stack.enter_context(source)
            names.append(name)
            opened.append((store, replace(run, settings=run.settings | overrides)))

        if len(opened) == 1:
            return compare_variants(opened[0], by, gate, display, rank)
        if by:
            raise UsageError(f"--by compares the variants of one run. For a field of the cases, use --slice {by}.")
        if has_base_and_head and not rank:
            base, head = opened
            return compare_runs(base, head, gate, detail=display)
        if len(set(names)) < len(names):
            raise UsageError("a run is named twice in this ranking")
        return rank_runs(dict(zip(names, opened, strict=True)), gate, display)


def _normalize_options(options: dict[str, Any]) -> dict[str, Any]:
    """Reject unknown options, drop those that are None, and wrap a single string where a list is expected."""
    normalized = {}
    for name, value in options.items():
        if name not in _OPTIONS:
            raise UsageError(f'tk.compare has no option "{name}".{did_you_mean(name, _OPTIONS)}')
        if name in _LIST_OPTIONS and isinstance(value, str):
            normalized[name] = [value]
        elif value is not None:
            normalized[name] = value
    return normalized


def _expand_glob(run: RunResult | PathLike) -> Sequence[RunResult | str]:
    """Return the paths that a glob matches. Any other reference to a run stands for itself."""
    if isinstance(run, RunResult):
        return [run]
    if not isinstance(run, str | os.PathLike):
        raise UsageError(f"tk.compare takes runs, their ids and paths, not {run!r:.80}")
    reference = os.fspath(run)
    has_wildcards = glob.escape(reference) != reference
    if not has_wildcards or Path(reference).exists():
        return [reference]
    paths = sorted(glob.glob(reference, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if not paths:
        raise UsageError(f"nothing matches {reference}")
    return paths


def find_run_path(run: str) -> str:
    """Return the file or folder that holds a run, or "" if `run` is an id."""
    first_match = str(_expand_glob(run)[0])
    path = os.path.expanduser(first_match)  # noqa: PTH111 (Path's raises for an unknown user)
    return path if os.path.exists(path) else ""  # noqa: PTH110 (Path's raises for a name that is too long)


def _display_name(run: RunResult | str) -> str:
    return run.id if isinstance(run, RunResult) else run.rstrip("/")


@contextmanager
def _open_reference(run: RunResult | str, config: PathLike | None) -> Iterator[RunInStore]:
    if isinstance(run, RunResult):
        with StoredRun.from_result(run).open_store() as store:
            yield store, store.runs.get(run.id)
    else:
        with open_run(run, config) as stored:
            yield stored


@contextmanager
def _open_latest_run(project: str, config: PathLike | None) -> Iterator[RunInStore]:
    with Store(store_folder(config)) as store:
        latest = next((run for run in store.runs.history() if run.project == project), None)
        if latest is None:
            raise UsageError(f'project "{project}" has no run yet. Start one with `trialkit run --project {project}`.')
        yield store, latest
