"""Makes a commit ready to run as the base: its worktree, its environment, and a fence around head's code."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from msgspec.structs import replace

from trialkit.errors import quote_names
from trialkit.project.git import git
from trialkit.regression import import_guard as fence
from trialkit.regression.base_discovery import Question, Survey, survey
from trialkit.regression.worktree import BaselineUnavailable, check_out, dependency_changes, differing, outside_git
from trialkit.runner.executor import WorkerSetup
from trialkit.runs.project import Project


class InitialProcessState(NamedTuple):
    """This process as it was before head's config and head's imports changed it."""

    env: dict[str, str]
    cwd: Path

    @classmethod
    def now(cls) -> Self:
        return cls({k: v for k, v in os.environ.items() if (k + v).isprintable() or v.isascii()}, Path.cwd())


class Checkout:
    def __init__(self, project: Project, top: Path, commit: str, scratch: Path) -> None:
        self._project = project
        self._top = top
        self._scratch = scratch
        self._tree = scratch / "tree" / top.name
        self._leaks = scratch / "leaks"
        check_out(top, commit, self._tree)
        self.changed = differing(top, commit)
        self._root = self._at_base(project.config.root)

    def warnings(self) -> Iterator[str]:
        if files := dependency_changes(self._top, self._tree, self.changed):
            yield (
                f"the two commits' dependencies differ, in {quote_names(files)}. Both sides ran with what is installed "
                "here, so the effect of that change was not measured."
            )

    def leak(self) -> str:
        """Why base's results cannot be trusted, if they cannot."""
        if not self._leaks.exists():
            return ""
        files = {
            os.fsdecode(line).removeprefix(f"{self._top}{os.sep}") for line in self._leaks.read_bytes().splitlines()
        }
        return (
            f"base loaded head's {quote_names(sorted(files), 5)}. Find files relative to __file__, not by a fixed path."
        )

    def prepare(self, setup: WorkerSetup, outset: InitialProcessState, paths: list[str] | None) -> Survey:
        """`setup` is head's, and `paths` are where it found its evals."""
        config, settings = self._project.config, self._project.settings
        if not self._root.is_dir():
            return self._moved_project()
        cwd = next(each for each in (self._at_base(outset.cwd), self._root) if each.is_dir())
        env = outside_git(outset.env) | {"PWD": str(cwd), "TRIALKIT_STORE": setup.store}
        if settings.base_setup:
            self._set_up(settings.base_setup, env | {"PWD": str(self._root), "TRIALKIT_HEAD": str(config.root)})
        inherited = [str(outset.cwd / entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        env["PYTHONPATH"] = os.pathsep.join([self._fence(setup.path), *inherited])
        names = [config.file.name] if config.file else []
        files = [self._root / name for name in (*names, "trialkit.toml", "pyproject.toml")]
        file = next((file for file in files if file.is_file() and _has_settings(file)), None)
        untracked = config.file and git(self._top, "check-ignore", "--", str(config.file))
        question = Question(
            setup=replace(setup, cwd=str(cwd), env=env),
            root=str(self._root),
            config=None if untracked or not file else str(file),
            table=config.table if untracked else {"include": settings.include, "exclude": settings.exclude},
            project=self._project.name,
            flags={name: msgspec.to_builtins(getattr(settings, name)) for name in settings.given},
            env_files=[str(config.root / name) for name in settings.env_files if not (self._root / name).exists()],
            paths=None if paths is None else [self._path_at_base(outset.cwd, path) for path in paths],
        )
        return survey(question, self._scratch)

    def _moved_project(self) -> Survey:
        """A folder that base lacks is a new project, unless its files were elsewhere."""
        folder = self._project.config.root.relative_to(self._top).as_posix()
        names = {
            Path(file).name for file in self.changed if file.startswith(f"{folder}/") and file.endswith("_eval.py")
        }
        gone = [file for file in self.changed if Path(file).name in names and not (self._top / file).exists()]
        if gone:
            raise BaselineUnavailable(
                f"base has no folder {folder}, and has {quote_names(gone)}. Move a project in a commit of its own."
            )
        return Survey()

    def _at_base(self, path: Path) -> Path:
        path = path.resolve()
        return self._tree / path.relative_to(self._top) if path.is_relative_to(self._top) else path

    def _path_at_base(self, cwd: Path, given: str) -> str:
        place, mark, name = given.partition("::")
        return f"{self._at_base(cwd / place)}{mark}{name}"

    def _set_up(self, command: str, env: dict[str, str]) -> None:
        done = subprocess.run(command, shell=True, cwd=self._root, env=env, stdin=subprocess.DEVNULL, stdout=2)
        if done.returncode:
            raise BaselineUnavailable(f"base cannot start: base_setup ({command}) ended with code {done.returncode}")

    def _fence(self, path: list[str]) -> str:
        """Returns the folder that puts a Python behind the fence by being on its path."""
        (folder := self._scratch / "fence").mkdir()
        shutil.copy(fence.__file__, folder / "sitecustomize.py")
        installed = dict(_installed_from(self._top))
        homes = [self._at_base(each) / inner for each in installed for inner in ("src", "")]
        # The caller may have added to the path, as pytest and notebooks do.
        homes += [self._at_base(Path(entry)) for entry in path if _is_source(Path(entry).resolve(), self._top)]
        own = Path(fence.__file__).resolve().parents[1]
        keys = {self._project.config.root / name for name in self._project.settings.env_files}
        files = {self._top / file for file in self.changed}.union(*installed.values()) - keys
        spared = [each for each in (*_prefixes(), self._project.config.store) if not self._top.is_relative_to(each)]
        plan = {
            "head": self._top,
            "base": self._tree,
            "first": [home for home in homes if home.is_dir()],
            "spared": spared,
            "files": [file for file in files if not file.is_relative_to(own)],
            "trialkit": own,
            "leaks": self._leaks,
        }
        (folder / "fence.json").write_text(json.dumps(plan, default=str))
        return str(folder)


def _has_settings(file: Path) -> bool:
    return file.name != "pyproject.toml" or b"tool.trialkit" in file.read_bytes()


def _prefixes() -> list[Path]:
    return [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]


def _is_source(folder: Path, top: Path) -> bool:
    installed = any(folder.is_relative_to(each) for each in _prefixes() if not top.is_relative_to(each))
    return folder.is_relative_to(top) and not installed and "site-packages" not in folder.parts


def _installed_from(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """The folders of head's tree that were installed as copies, by `pip install .`, each with its copied modules."""
    for each in distributions():
        origin = json.loads(each.read_text("direct_url.json") or "{}")
        folder = Path(url2pathname(urlsplit(origin.get("url", "")).path)).resolve()
        if "dir_info" in origin and not origin["dir_info"].get("editable") and _is_source(folder, top):
            yield folder, [Path(file.locate()).resolve() for file in each.files or () if file.suffix == ".py"]
