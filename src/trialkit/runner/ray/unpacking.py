"""Unpacks a project archive on a node.

Each file keeps its absolute path from the run's machine, under a scratch folder: `/home/me/app` becomes
`SCRATCH/home/me/app`. Translating a path therefore only means adding or removing a prefix.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trialkit.project import mirror
from trialkit.runner.executor import ImportGuardSetup, WorkerSetup
from trialkit.runner.ray.archive import ProjectArchive, decode_tree
from trialkit.sandbox.confined import ConfinedFolder


def unpack_project(data: bytes, folder: Path, node_environ: Mapping[str, str]) -> WorkerSetup:
    """Write an archive's files under `folder`, and return the setup for workers that use them."""
    archive = msgspec.msgpack.decode(data, type=ProjectArchive)
    setup = archive.setup
    prefix = str(folder)

    ConfinedFolder(folder).write_tree("/", decode_tree(archive.files))
    for path in (setup.cwd, setup.folder):
        Path(prefix + path).mkdir(parents=True, exist_ok=True)
    if setup.import_guard:
        _relocate_import_guard(setup.import_guard, folder)

    return replace(
        setup,
        files={name: prefix + file for name, file in setup.files.items()},
        folder=prefix + setup.folder,
        store=prefix + setup.store,
        cwd=prefix + setup.cwd,
        path=[prefix + entry for entry in setup.path],
        env=_build_worker_environment(archive, prefix, node_environ),
        on_cluster_node=True,
    )


def leaks_file_in(folder: Path) -> Path:
    """Return the file in which a base worker on this node lists any of the head's code that it has loaded."""
    return folder / ".leaks"


def _build_worker_environment(archive: ProjectArchive, prefix: str, node_environ: Mapping[str, str]) -> dict[str, str]:
    """Return the node's variables, overridden by the run's."""
    setup = archive.setup
    env = dict(node_environ)
    for name, value in setup.env.items():
        # A variable that names one of the project's files must name the node's copy.
        is_in_project = any(Path(value).is_relative_to(folder) for folder in (*setup.path, setup.store))
        if is_in_project and os.path.lexists(prefix + value):
            env[name] = prefix + value
        else:
            env[name] = value
    env["PYTHONPATH"] = _build_python_path(archive, prefix, node_environ.get("PYTHONPATH", ""))
    env["PWD"] = prefix + setup.cwd
    env[mirror.VARIABLE] = prefix
    return env


def _build_python_path(archive: ProjectArchive, prefix: str, node_python_path: str) -> str:
    """Return the run's PYTHONPATH entries whose files were sent, followed by the node's own."""
    setup = archive.setup
    guard_folder = setup.import_guard.folder if setup.import_guard else None
    entries = []
    for entry in setup.env["PYTHONPATH"].split(os.pathsep):
        if not entry:
            continue
        folder = os.path.normpath(Path(setup.cwd, entry))
        if folder == guard_folder or folder in setup.path:
            entries.append(prefix + folder)
    if node_python_path:
        entries.append(node_python_path)
    return os.pathsep.join(entries)


def _relocate_import_guard(guard: ImportGuardSetup, folder: Path) -> None:
    """Point the import guard at the node's copy of base.

    Head's paths stay as they are, because a node that shares a disk with the run can see head's own files.
    """
    prefix = str(folder)
    arguments = replace(
        guard.arguments,
        base=prefix + guard.arguments.base,
        source_folders=[prefix + path for path in guard.arguments.source_folders],
        trialkit_folder=str(Path(mirror.__file__).resolve().parents[1]),
        leak_log=str(leaks_file_in(folder)),
    )
    Path(prefix + guard.arguments_file).write_bytes(msgspec.json.encode(arguments))
