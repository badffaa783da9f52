"""What goes from the agent's sandbox to a separate verifier's."""

import posixpath
from contextlib import suppress

from trialkit.sandbox.session import Sandbox
from trialkit.sandbox.tree import Entry, Snapshot, Tree
from trialkit.tasks.task import Artifact, Verifier

CACHES = ("__pycache__/", ".pytest_cache/")


def _takes_workspace(verifier: Verifier) -> bool:
    """A task that is separate by its own choice, and lists its artifacts, gets those alone, as in Harbor."""
    return not (verifier.separate and verifier.artifacts)


async def collect(sandbox: Sandbox, verifier: Verifier, workspace: Snapshot) -> dict[str, Tree]:
    """The workspace and the artifacts, as trees by their folders."""
    files = {sandbox.own_path(""): dict(workspace.whole())} if _takes_workspace(verifier) else {}
    for artifact in (Artifact("/logs/artifacts"), *verifier.artifacts):
        path = sandbox.own_path(artifact.source)
        if tree := (await sandbox.snapshot(path, [*CACHES, *artifact.exclude])).whole():
            files.setdefault(path, {}).update(tree)
        elif artifact in verifier.artifacts:
            folder, name = posixpath.split(path)
            with suppress(OSError):  # The agent may not have made it.
                entry = Entry("file", await sandbox.read_bytes(path), 0o755)
                files.setdefault(folder, {}).setdefault(name, entry)
    return files


async def deliver(grader: Sandbox, verifier: Verifier, workdir: str, files: dict[str, Tree]) -> None:
    """The workspace takes the place of what the image put there, unless that image is the verifier's own."""
    options = grader.spec.options
    if _takes_workspace(verifier) and (options.dockerfile or options.image):
        theirs = (await grader.snapshot(workdir, options.exclude)).tree
        if verifier.bundled:
            files = files | {workdir: {path: entry for path, entry in files[workdir].items() if path not in theirs}}
        else:
            await grader.remove(*(f"{workdir}/{path}" for path in theirs.keys() - files[workdir].keys()))
    for folder, tree in files.items():
        await grader.put(tree, folder)
