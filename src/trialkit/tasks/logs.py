"""Keep what a task wrote to /logs/verifier and /logs/artifacts, as attachments of the trial."""

import posixpath

from trialkit.errors import OutsideError
from trialkit.sandbox.attachments import attach_files
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import TreeEntry
from trialkit.tracing.state import current_step

_KEPT_FOLDERS = ("verifier/", "artifacts/")


async def attach_logs(sandbox: Sandbox, step_name: str) -> list[str]:
    """Attach the files as `logs/verifier/NAME`, or `logs/STEP/verifier/NAME`. Return notes on what was not kept."""
    trial_step = current_step()
    if trial_step is None:
        return []
    try:
        snapshot = await sandbox.snapshot("/logs", only=lambda path: path.startswith(_KEPT_FOLDERS))
    except (OSError, OutsideError) as error:
        # The reward does not depend on these files, and a failure here must not hide the verifier's own error.
        return [f"the files in /logs were not kept: {error}"]

    files = {path: entry for path, entry in snapshot.tree.items() if entry.kind == "file"}
    files = dict(sorted(files.items(), key=_attachment_order))
    folder = posixpath.join("logs", step_name).rstrip("/")
    attach_files(trial_step.trial_state, folder, files, left_out=snapshot.left_out)
    return []


def _attachment_order(item: tuple[str, TreeEntry]) -> tuple[bool, int]:
    """The verifier's files come first, and small files before large ones, so that the limits leave out the least."""
    path, entry = item
    return not path.startswith("verifier/"), entry.size
