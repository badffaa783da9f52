"""`trialkit show`."""

from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.stored import StoredRun, WholeTrial, load_run, load_trial
from trialkit.cli.flags import ConfigFlag, flags_of, switch
from trialkit.cli.summary_view import summary_view
from trialkit.cli.terminal import console, print_json
from trialkit.cli.terminal import show as print_parts
from trialkit.core.errors import UsageError
from trialkit.core.settings import Settings

_IN_FULL = ("checks", "spans", "logs", "attachments")


def print_summary(run: StoredRun, repeat_view: str | None = None) -> None:
    view = repeat_view or run.record.settings.get("repeat_view", "mean")
    print_parts(console(), *summary_view(run.record, run.summary, view))


@flags_of(Settings, only=["repeat_view"])
def show(
    run: Annotated[str, Parameter(help="An id, its start, last or last~N. A trial's id will do alone.")] = "last",
    trial: Annotated[str | None, Parameter(help="A trial's id or its start, or a case's id.")] = None,
    /,
    *,
    json: Annotated[bool, switch("Output", "As JSON.")] = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Show a run's summary, or one trial in full."""
    if trial:
        return _show_trials(load_trial(trial, run, config), json)
    try:
        stored = load_run(run, config=config)
    except UsageError as no_run:
        try:
            return _show_trials(load_trial(run, None, config), json)
        except UsageError:
            raise no_run from None
    return print_json(stored.to_dict()) if json else print_summary(stored, flags.get("repeat_view"))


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
