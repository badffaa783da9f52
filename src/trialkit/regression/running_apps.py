"""Keeps an app that was already running, and so is the same for both sides, from hiding its own regressions."""

from collections.abc import Sequence
from pathlib import Path

from trialkit.errors import quote_names
from trialkit.project.git import repository_root
from trialkit.runs.session import RunSession


def explain_running_apps(head: RunSession, eval_index: int, changed_files: Sequence[str]) -> str | None:
    """Return a reason for no verdict if such an app fails a case, and head may have changed the app's code.

    Base's trials reach head's app too, so a case that head broke fails on both sides and looks unchanged.
    """
    plan = head.plans[eval_index]
    eval = plan.resolved.eval
    if not eval.running_apps or plan.info.fail_under:  # A `fail_under` gates head without a baseline.
        return None
    repository = repository_root(head.project.config.root.resolve()) or Path()
    own_files = {file.resolve() for file in (eval.file, *eval.source_files) if file}
    other_files = [file for file in changed_files if repository / file not in own_files]
    if not other_files:
        return None

    for key, summary in head.store.trials.iter_summaries(head.run.id):
        if key.eval != eval_index or summary.status != "failed":
            continue
        app = plan.info.variants[key.variant].get("provider")
        if app in eval.running_apps:
            return (
                f'{eval.name}: "{app}" is a server that was already running, so base could not run its own version '
                f"of it. It fails some cases, and head changed {quote_names(other_files, 3)}, which may be its code. "
                "Compare with a run that was made before the change (--base RUN), or add --fail-under."
            )
    return None
