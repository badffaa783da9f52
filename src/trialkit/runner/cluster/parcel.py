"""A project as it travels to a node, and as it is laid out there."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.core.errors import UsageError, listing
from trialkit.core.record import Record
from trialkit.evals.parameters import shown_path
from trialkit.project import mirror
from trialkit.runner.cluster.contents import Needs, own_modules, own_path, travelling
from trialkit.runner.cluster.variables import of_the_run
from trialkit.runner.executor import Setup
from trialkit.sandbox.confined import ConfinedFolder
from trialkit.sandbox.tree import FOLDER_ENTRY, FileTree, TreeEntry

REMEDY = "Name it in the config, as in ray_files = [{}], or stop ignoring it."


class Parcel(Record):
    setup: Setup
    """With the import path and the variables that travel."""
    files: bytes
    fence: str = ""
    """For base's side, the folder that keeps it from head's code."""


class Packed(NamedTuple):
    data: bytes
    root: Path
    paths: set[Path]
    leaks: str
    """For base's side, the file in which to note the code of head's that it loads."""


def packed_tree(tree: FileTree) -> bytes:
    return msgspec.msgpack.encode({os.fsencode(name): entry for name, entry in tree.items()})


def unpacked_tree(data: bytes) -> FileTree:
    return {
        os.fsdecode(name): entry for name, entry in msgspec.msgpack.decode(data, type=dict[bytes, TreeEntry]).items()
    }


def pack(setup: Setup, root: Path, needs: Needs) -> Packed:
    """`root` and `needs` are head's, also when `setup` is base's."""
    fence, plan = _fence_of(setup)

    def at_side(path: Path) -> Path:
        return plan["base"] / path.relative_to(plan["head"]) if plan and path.is_relative_to(plan["head"]) else path

    modules, root = own_modules(), at_side(root)
    packages = [at_side(each) for each in dict.fromkeys(modules.values())]
    folders = own_path(setup.path, root)
    paths = travelling(setup, root, [*folders, *packages], {at_side(path): needs[path] for path in needs})
    if not plan and (left := [os.path.relpath(file, root) for file in modules if _is_left(file, paths)]):
        remedy = REMEDY.format(json.dumps(left[0]))
        raise UsageError(f"the evals import {listing(left, 5)}, which git ignores, so no node would have it. {remedy}")
    paths |= dict.fromkeys(Path(fence).glob("*.*"), False) if fence else {}
    tree = {str(path).lstrip("/"): _entry(path, as_link) for path, as_link in sorted(paths.items())}
    homes = [*folders, *(each.parent for each in packages)]
    in_order = [each for each in map(Path, setup.path) if each in homes] + homes
    env = of_the_run(setup.env) | setup.settings.env | {"PYTHONPATH": setup.env.get("PYTHONPATH", "")}
    moving = replace(setup, path=[str(each) for each in dict.fromkeys(in_order)], env=env)
    data = msgspec.msgpack.encode(Parcel(moving, packed_tree(tree), fence))
    return Packed(data, root, set(paths), plan.get("leaks", ""))


def _is_left(file: Path, paths: Mapping[Path, bool]) -> bool:
    return file not in paths and not any(each in paths and each.is_symlink() for each in file.parents)


def _fence_of(setup: Setup) -> tuple[str, dict[str, Any]]:
    folder = setup.env.get("PYTHONPATH", "").partition(os.pathsep)[0]
    if folder and setup.env["PYTHONPATH"] != os.environ.get("PYTHONPATH") and Path(folder, "fence.json").is_file():
        return folder, json.loads(Path(folder, "fence.json").read_bytes())
    return "", {}


def _entry(path: Path, as_link: bool) -> TreeEntry:
    if path.is_symlink() and (as_link or not path.is_file()):
        return TreeEntry("link", os.fsencode(path.readlink()))
    if path.is_dir():
        return FOLDER_ENTRY
    try:
        status = path.stat()
        return TreeEntry("file", path.read_bytes(), status.st_mode & 0o777, status.st_mtime)
    except OSError as error:
        raise UsageError(f"{shown_path(path)} cannot be sent to the nodes: {error.strerror}") from None


def unpack(data: bytes, folder: Path, environ: Mapping[str, str]) -> Setup:
    """Lay a parcel out under `folder`. Gives the setup for workers, whose variables go over the node's `environ`."""
    parcel = msgspec.msgpack.decode(data, type=Parcel)
    setup, prefix = parcel.setup, str(folder)
    ConfinedFolder(folder).write_tree("/", unpacked_tree(parcel.files))
    for each in (setup.cwd, setup.folder):
        Path(prefix + each).mkdir(parents=True, exist_ok=True)
    if parcel.fence:
        _move_fence(Path(prefix + parcel.fence, "fence.json"), folder)

    def moved(value: str) -> str:
        """A variable may name one of the project's files."""
        inside = any(Path(value).is_relative_to(each) for each in (*setup.path, setup.store))
        return prefix + value if inside and os.path.lexists(prefix + value) else value

    entries = [os.path.normpath(Path(setup.cwd, each)) for each in setup.env["PYTHONPATH"].split(os.pathsep) if each]
    path = [prefix + each for each in entries if each in (parcel.fence, *setup.path)] + [environ.get("PYTHONPATH")]
    env = {**environ, **{name: moved(value) for name, value in setup.env.items()}}
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, path)), "PWD": prefix + setup.cwd, mirror.VARIABLE: prefix}
    return replace(
        setup,
        files={name: prefix + file for name, file in setup.files.items()},
        folder=prefix + setup.folder,
        store=prefix + setup.store,
        cwd=prefix + setup.cwd,
        path=[prefix + each for each in setup.path],
        env=env,
        away=True,
    )


def _move_fence(file: Path, folder: Path) -> None:
    """Head's paths stay, since a node may see head's own files after all: one that shares a disk does."""
    plan = json.loads(file.read_bytes())
    plan["base"], plan["first"] = f"{folder}{plan['base']}", [f"{folder}{each}" for each in plan["first"]]
    plan["trialkit"], plan["leaks"] = str(Path(mirror.__file__).resolve().parents[1]), str(leaks_in(folder))
    file.write_text(json.dumps(plan))


def leaks_in(folder: Path) -> Path:
    return folder / ".leaks"
