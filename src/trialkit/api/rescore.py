"""`tk.rescore`: grade a stored run again from Python."""

import os
import sys
from typing import Any

from trialkit.api import run as running
from trialkit.api.run_result import RunResult
from trialkit.api.stored import open_run
from trialkit.config.options import decode_options
from trialkit.errors import UsageError
from trialkit.evals.definition import MODULE_EVALS, Eval
from trialkit.instrument.exit_guard import awaiting_verdict, record_exit_code
from trialkit.records.runs import Run, Selection
from trialkit.runs.foreign_trials import GradingEval


def rescore(
    run: RunResult | str | os.PathLike[str] = "last",
    *evals: Eval,
    with_eval: Eval | str | None = None,
    map: dict[str, str] | None = None,
    verify: bool = False,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> RunResult:
    """Grade a run's stored outputs with the current scorers, and return a new run. No eval's function is called.

    Evals that are not given are found by name, in their files or in the notebook. Options are the flags of
    `trialkit rescore`, as in `set={"judge": "large"}`. `with_eval` grades any run, such as imported traces, with
    that eval's scorers, and `map` names the run's field for each of its parameters. `verify` runs a benchmark's
    current tests on the workspaces that the run kept.
    """
    if not isinstance(run, RunResult | str | os.PathLike) or not all(isinstance(eval, Eval) for eval in evals):
        raise UsageError('tk.rescore takes a run and then any evals, as in tk.rescore("last", my_eval)')
    if map and with_eval is None:
        raise UsageError("tk.rescore: map= names the fields for the scorers of with_eval=, so give that too")
    gate, selection, settings = running.split_options(options, "tk.rescore")
    unsupported = [name for name in (*gate, *selection) if name != "set"]
    if unsupported:
        raise UsageError(f'tk.rescore grades all of one run, so it has no option "{unsupported[0]}"')

    reference = run.id if isinstance(run, RunResult) else os.fspath(run)
    all_evals = []
    grading_eval = None
    if with_eval is None:
        with open_run(reference, config) as (_, record):
            all_evals = _add_notebook_evals(record, evals)
    else:
        grading_eval = GradingEval(with_eval, map or {})
    request = running.RunRequest(
        selection=decode_options(selection, Selection), flags=settings, config=os.fspath(config) if config else None
    )
    with awaiting_verdict():
        stored = running.rescore(reference, request, evals=all_evals, grading_eval=grading_eval, verify=verify)
        result = stored.public()
        record_exit_code(result.exit_code)
    return result


def _add_notebook_evals(run: Run, given: tuple[Eval, ...]) -> list[Eval]:
    """Return the given evals, and the newest definition of each other eval of the run that has no file."""
    names = {info.name for info in run.evals}
    evals = {eval.name: eval for eval in given}
    for name in evals:
        if name not in names:
            raise UsageError(f'run {run.id} has no eval "{name}", so there is nothing for its scorers to grade')

    defined_here = {eval.name: eval for eval in getattr(sys.modules["__main__"], MODULE_EVALS, [])}
    for info in run.evals:
        if info.name in evals or info.file:
            continue
        if info.name in defined_here:
            evals[info.name] = defined_here[info.name]
        elif not run.imported:
            raise UsageError(f'the eval "{info.name}" has no file. Define it again, or pass it: tk.rescore(run, eval)')
    return list(evals.values())
