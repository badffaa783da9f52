"""`trialkit show`: print a run's summary, or everything about a trial."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.stored import TrialDetails, load_stored_run, load_trial
from trialkit.api.stored_run import StoredRun
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, switch
from trialkit.cli.summary_view import summary_view
from trialkit.cli.terminal import console, print_json, text
from trialkit.cli.terminal import show as print_parts
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.formats.rows import write_json_in_parts
from trialkit.store.decoding import DamagedStore

RunArgument = Annotated[str, Parameter(help="A run id or id prefix, last, last~N, a bundle or a folder of results.")]

_ATTACHMENTS = Parameter(group=GROUPS["Output"], metavar="DIR", help="Write the trial's attachments into this folder.")

_DETAIL_FIELDS = ("checks", "spans", "logs", "attachments")
"""The fields of a trial that `show --json` adds to its row from `trialkit trials`."""


def print_summary(run: StoredRun, repeat_view: str | None = None, path: str = "") -> None:
    """`path` is the file or folder that the run came from, if any, for use in the suggested commands."""
    repeat_view = repeat_view or run.record.settings.get("repeat_view", "mean")
    print_parts(console(), *summary_view(run.record, run.summary, repeat_view, path))


@flags_of(Settings, only=["repeat_view"])
def show(
    run: RunArgument = "last",
    trial: Annotated[str | None, Parameter(help="A trial id or id prefix, or a case id.")] = None,
    /,
    *,
    json: Annotated[bool, switch("Output", "Print the run or the trial as JSON.")] = False,
    attachments: Annotated[Path | None, _ATTACHMENTS] = None,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Show a run's summary, or one trial in full. A trial id can be given without its run."""
    found = load_trial(trial, run, config) if trial else _load_run_or_trial(run, config)
    if isinstance(found, StoredRun):
        if attachments:
            raise UsageError("--attachments needs a trial: trialkit show RUN TRIAL --attachments DIR")
        if json:
            print_json(found.to_dict())
        else:
            path = shlex.quote(run) if Path(run).exists() else ""
            print_summary(found, flags.get("repeat_view"), path)
        return

    if json:
        _print_trials_json(found)
    else:
        _print_trials(found)
    if attachments:
        # Without a second argument, the first one named a trial and not a run.
        _save_attachments(found, run if trial else None, attachments, config)


def _load_run_or_trial(reference: str, config: str | None) -> StoredRun | list[TrialDetails]:
    """Try the reference as a run, and then as a trial. If it is neither, report that there is no such run."""
    try:
        return load_stored_run(reference, config)
    except DamagedStore:
        raise
    except UsageError as error:
        no_such_run = error
    try:
        return load_trial(reference, None, config)
    except DamagedStore:
        raise
    except UsageError:
        raise no_such_run from None


def _print_trials(trials: list[TrialDetails]) -> None:
    from trialkit.cli.trial_view import trial_view

    for index, trial in enumerate(trials):
        if index > 0:
            print("\n")
        print_parts(console(), *trial_view(trial.case, trial.result))


def _print_trials_json(trials: list[TrialDetails]) -> None:
    """Print an object for a single trial, and a list for several."""
    objects = []
    for row, _, result in trials:
        details = {name: getattr(result.trial, name) for name in _DETAIL_FIELDS}
        objects.append(row | details | {"grades": result.grades})
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    # Each call's whole conversation is printed, so a long trace is far too large to encode at once.
    write_json_in_parts(sys.stdout, objects[0] if len(objects) == 1 else objects, levels=3)
    print()


def _save_attachments(trials: list[TrialDetails], run: str | None, folder: Path, config: str | None) -> None:
    from trialkit.api.attachments import save_attachments

    lines = [text(f"Wrote {path}") for path in save_attachments(trials, run, folder, config)]
    if not lines:
        lines = [text("The trial has no attachments.")]
    print_parts(console(sys.stderr), *lines)
