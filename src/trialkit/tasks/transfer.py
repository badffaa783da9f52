"""Copy the agent's work from its sandbox to the sandbox of a separate verifier."""

import errno
import posixpath
from pathlib import PurePosixPath

from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.spec import MAIN_SERVICE
from trialkit.sandbox.tree import FileTree, Snapshot, TreeEntry
from trialkit.tasks.task import Artifact, Verifier

CACHE_PATTERNS = ("__pycache__/", ".pytest_cache/")
_DEFAULT_ARTIFACT = Artifact("/logs/artifacts")


async def collect_work(sandbox: Sandbox, verifier: Verifier, workspace: Snapshot) -> dict[str, FileTree]:
    """Return the workspace and the artifacts that the verifier should receive, keyed by their absolute folders."""
    trees = {}
    if _receives_workspace(verifier):
        trees[sandbox.portable_path("")] = dict(workspace.complete_tree())

    for artifact in (_DEFAULT_ARTIFACT, *verifier.artifacts):
        if artifact.service == MAIN_SERVICE:
            await _add_artifact(sandbox, artifact, trees)
    return trees


async def collect_from_other_services(sandbox: Sandbox, verifier: Verifier, trees: dict[str, FileTree]) -> None:
    """Add the artifacts of the Compose services beside the agent's to `trees`."""
    service_trees: dict[str, FileTree] = {}
    for artifact in verifier.artifacts:
        if artifact.service != MAIN_SERVICE:
            async with await sandbox.open_service(artifact.service) as service:
                _remove_agents_files(trees, service.portable_path(artifact.source))
                await _add_artifact(service, artifact, service_trees)
    for folder, tree in service_trees.items():
        # They go last, so that they overwrite any file that the agent put at the same path.
        trees[folder] = trees.pop(folder, {}) | tree


def _remove_agents_files(trees: dict[str, FileTree], service_path: str) -> None:
    """The tests would take the agent's files at this path for the service's, wherever the service has none.

    A folder that the task collects from both, such as /logs/artifacts, keeps the files of both.
    """
    claimed = PurePosixPath(service_path)
    for folder, tree in trees.items():
        if PurePosixPath(folder) not in claimed.parents:
            continue
        for name, entry in list(tree.items()):
            path = PurePosixPath(folder, name)
            redirects = entry.kind == "link" and path in claimed.parents
            if redirects or path.is_relative_to(claimed):
                del tree[name]


async def _add_artifact(sandbox: Sandbox, artifact: Artifact, trees: dict[str, FileTree]) -> None:
    path = sandbox.portable_path(artifact.source)
    snapshot = await sandbox.snapshot(path, [*CACHE_PATTERNS, *artifact.exclude])
    tree = snapshot.complete_tree()
    if tree:
        trees.setdefault(path, {}).update(tree)
        return
    if artifact is _DEFAULT_ARTIFACT:
        return

    # The artifact is not a folder with content, but it may be a single file.
    try:
        with sandbox.as_user("0"):
            content = await sandbox.read_bytes(path)
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise
        return  # The agent may not have created it.
    folder, name = posixpath.split(path)
    trees.setdefault(folder, {}).setdefault(name, TreeEntry("file", content, 0o755))


async def deliver_work(sandbox: Sandbox, verifier: Verifier, workdir: str, trees: dict[str, FileTree]) -> None:
    """Copy the result of `collect_work` into the verifier's sandbox. `workdir` is the agent's workspace."""
    options = sandbox.spec.options
    has_image = options.dockerfile or options.image
    if has_image and _receives_workspace(verifier):
        snapshot = await sandbox.snapshot(workdir, options.exclude)
        image_files = snapshot.tree
        workspace = trees[workdir]
        if verifier.tests_in_image:
            # The image is the verifier's own, so the agent may not overwrite its files.
            new_files = {path: entry for path, entry in workspace.items() if path not in image_files}
            trees = trees | {workdir: new_files}
        else:
            # The workspace replaces what the image put there, so a file that the agent deleted stays deleted.
            deleted = image_files.keys() - workspace.keys()
            await sandbox.remove(*(f"{workdir}/{path}" for path in deleted))

    for folder, tree in trees.items():
        await sandbox.write_tree(tree, folder)


def _receives_workspace(verifier: Verifier) -> bool:
    """As in Harbor, a verifier that the task itself makes separate, and that lists artifacts, receives only those."""
    return not (verifier.separate and verifier.artifacts)
