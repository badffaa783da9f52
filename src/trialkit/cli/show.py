"""`trialkit show`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.stored import WholeTrial, load_trial, stored_run
from trialkit.api.stored_run import StoredRun
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, switch
from trialkit.cli.summary_view import summary_view
from trialkit.cli.terminal import console, print_json, text
from trialkit.cli.terminal import show as print_parts
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.store.decoding import DamagedStore

RunArgument = Annotated[str, Parameter(help="An id, its start, last, last~N, a bundle or a folder of results.")]

_ATTACHMENTS = Parameter(group=GROUPS["Output"], metavar="DIR", help="Write the trial's attachments into this folder.")
_IN_FULL = ("checks", "spans", "logs", "attachments")


def print_summary(run: StoredRun, repeat_view: str | None = None, path: str = "") -> None:
    view = repeat_view or run.record.settings.get("repeat_view", "mean")
    print_parts(console(), *summary_view(run.record, run.summary, view, path))


@flags_of(Settings, only=["repeat_view"])
def show(
    run: RunArgument = "last",
    trial: Annotated[str | None, Parameter(help="A trial's id or its start, or a case's id.")] = None,
    /,
    *,
    json: Annotated[bool, switch("Output", "As JSON.")] = False,
    attachments: Annotated[Path | None, _ATTACHMENTS] = None,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Show a run's summary, or one trial in full. A trial's id will do without its run."""
    found = load_trial(trial, run, config) if trial else _run_or_trial(run, config)
    if isinstance(found, StoredRun):
        if attachments:
            raise UsageError("--attachments writes those of a trial: trialkit show RUN TRIAL --attachments DIR")
        path = shlex.quote(run) if Path(run).exists() else ""
        return print_json(found.to_dict()) if json else print_summary(found, flags.get("repeat_view"), path)
    _show_trials(found, json)
    if attachments:
        from trialkit.api.attachments import save_attachments

        paths = save_attachments(found, run if trial else None, attachments, config)
        print_parts(console(sys.stderr), *[text(f"Wrote {path}") for path in paths] or [text("It has none.")])
    return None


def _run_or_trial(reference: str, config: str | None) -> StoredRun | list[WholeTrial]:
    try:
        return stored_run(reference, config)
    except DamagedStore:
        raise
    except UsageError as no_run:
        try:
            return load_trial(reference, None, config)
        except DamagedStore:
            raise
        except UsageError:
            raise no_run from None


def _show_trials(trials: list[WholeTrial], json: bool) -> None:
    from trialkit.cli.trial_view import trial_view

    if json:
        whole = [
            row | {name: getattr(result.trial, name) for name in _IN_FULL} | {"grades": result.grades}
            for row, _, result in trials
        ]
        return print_json(whole[0] if len(whole) == 1 else whole)
    for at, (_, case, result) in enumerate(trials):
        print_parts(console(), *[""] * (2 * bool(at)), *trial_view(case, result))
    return None
