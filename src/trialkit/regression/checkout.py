"""Prepares a commit to run as the base: its worktree, its environment, and the guard that keeps head's code out."""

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

from trialkit.config.eval_loaders import is_alias
from trialkit.errors import quote_names
from trialkit.project.git import git
from trialkit.regression import import_guard
from trialkit.regression.base_discovery import STDERR_DESCRIPTOR, BaseEvals, DiscoveryRequest, discover_base_evals
from trialkit.regression.worktree import (
    BaselineUnavailable,
    check_out,
    dependency_changes,
    files_differing_from,
    without_git_variables,
)
from trialkit.runner.executor import ImportGuardArguments, ImportGuardSetup, WorkerSetup
from trialkit.runs.project import Project
from trialkit.system.environment import copy_environment_for_workers


class InitialProcessState(NamedTuple):
    """This process's environment and working directory, from before head's config and imports changed them."""

    env: dict[str, str]
    cwd: Path

    @classmethod
    def now(cls) -> Self:
        return cls(copy_environment_for_workers(), Path.cwd())


class BaseCheckout:
    """Base's commit, checked out in a scratch folder."""

    def __init__(self, project: Project, repository: Path, commit: str, scratch: Path) -> None:
        self._project = project
        self._repository = repository
        self._scratch = scratch
        self._worktree = scratch / "tree" / repository.name
        self._leak_log = scratch / "leaks"
        check_out(repository, commit, self._worktree)
        self.changed_files = files_differing_from(repository, commit)
        self._base_root = self._to_base_path(project.config.root)

    def warnings(self) -> Iterator[str]:
        files = dependency_changes(self._repository, self._worktree, self.changed_files)
        if files:
            yield (
                f"the two commits' dependencies differ, in {quote_names(files)}. Both sides ran with what is installed "
                "here, so the effect of that change was not measured."
            )

    def describe_head_files_loaded(self) -> str:
        """Return a message if base has loaded any of head's files, which invalidates its results. Otherwise ""."""
        if not self._leak_log.exists():
            return ""
        prefix = f"{self._repository}{os.sep}"
        files = {os.fsdecode(line).removeprefix(prefix) for line in self._leak_log.read_bytes().splitlines()}
        return (
            f"base loaded head's {quote_names(sorted(files), 5)}. Find files relative to __file__, not by a fixed path."
        )

    def prepare(self, head_setup: WorkerSetup, initial: InitialProcessState, paths: list[str] | None) -> BaseEvals:
        """Run `base_setup` and find base's evals. `paths` are where head found its own."""
        if not self._base_root.is_dir():
            self._refuse_moved_project()
            return BaseEvals()

        cwd = self._to_base_path(initial.cwd)
        if not cwd.is_dir():
            cwd = self._base_root
        env = without_git_variables(initial.env) | {"PWD": str(cwd), "TRIALKIT_STORE": head_setup.store}
        self._run_base_setup(env)

        guard = self._write_import_guard(head_setup.path)
        inherited = [str(initial.cwd / entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        env["PYTHONPATH"] = os.pathsep.join([guard.folder, *inherited])

        if paths is not None:
            paths = [self._to_base_argument(path, initial.cwd) for path in paths]
        request = self._build_request(replace(head_setup, cwd=str(cwd), env=env, import_guard=guard), paths)
        return discover_base_evals(request, self._scratch)

    def _build_request(self, setup: WorkerSetup, paths: list[str] | None) -> DiscoveryRequest:
        config = self._project.config
        settings = self._project.settings
        if config.file and git(self._repository, "check-ignore", "--", str(config.file)):
            # No commit has a config that git ignores, so both sides use head's.
            config_file = None
            fallback_config = config.table
        else:
            config_file = self._find_base_config()
            fallback_config = {"include": settings.include, "exclude": settings.exclude}
        return DiscoveryRequest(
            setup=setup,
            root=str(self._base_root),
            config_file=config_file,
            fallback_config=fallback_config,
            project=self._project.name,
            flags={name: msgspec.to_builtins(getattr(settings, name)) for name in settings.given},
            env_files=[str(config.root / name) for name in settings.env_files if not (self._base_root / name).exists()],
            paths=paths,
        )

    def _find_base_config(self) -> str | None:
        names = ["trialkit.toml", "pyproject.toml"]
        if self._project.config.file:
            names.insert(0, self._project.config.file.name)
        for name in names:
            file = self._base_root / name
            if file.is_file() and _has_settings(file):
                return str(file)
        return None

    def _refuse_moved_project(self) -> None:
        """A folder that base lacks is a new project, unless base has its eval files somewhere else."""
        folder = self._project.config.root.relative_to(self._repository).as_posix()
        in_project = [file for file in self.changed_files if file.startswith(f"{folder}/")]
        eval_file_names = {Path(file).name for file in in_project if file.endswith("_eval.py")}
        deleted = [file for file in self.changed_files if not (self._repository / file).exists()]
        moved = [file for file in deleted if Path(file).name in eval_file_names]
        if moved:
            raise BaselineUnavailable(
                f"base has no folder {folder}, and has {quote_names(moved)}. Move a project in a commit of its own."
            )

    def _to_base_path(self, path: Path) -> Path:
        """Map a path in the repository to the worktree. A path outside the repository is only resolved."""
        path = path.resolve()
        if path.is_relative_to(self._repository):
            return self._worktree / path.relative_to(self._repository)
        return path

    def _to_base_argument(self, argument: str, cwd: Path) -> str:
        """Map a `PATH` or `PATH::EVAL` argument to the worktree."""
        if is_alias(argument):
            return argument
        path, separator, eval_name = argument.partition("::")
        return f"{self._to_base_path(cwd / path)}{separator}{eval_name}"

    def _run_base_setup(self, env: dict[str, str]) -> None:
        command = self._project.settings.base_setup
        if not command:
            return
        process = subprocess.run(
            command,
            shell=True,
            cwd=self._base_root,
            env=env | {"PWD": str(self._base_root), "TRIALKIT_HEAD": str(self._project.config.root)},
            stdin=subprocess.DEVNULL,
            stdout=STDERR_DESCRIPTOR,
        )
        if process.returncode != 0:
            raise BaselineUnavailable(f"base cannot start: base_setup ({command}) ended with code {process.returncode}")

    def _write_import_guard(self, head_import_path: list[str]) -> ImportGuardSetup:
        """Write a folder that installs the `ImportGuard` in any Python process that has it on its PYTHONPATH."""
        config = self._project.config
        installed_copies = dict(_find_installed_copies(self._repository))
        trialkit_folder = Path(import_guard.__file__).resolve().parents[1]

        head_files = {self._repository / file for file in self.changed_files}
        for modules in installed_copies.values():
            head_files.update(modules)
        # Base reads head's API keys on purpose.
        head_files -= {config.root / name for name in self._project.settings.env_files}
        shared_folders = [*_python_prefixes(), config.store]
        source_folders = self._base_source_folders(list(installed_copies), head_import_path)

        arguments = ImportGuardArguments(
            head=str(self._repository),
            base=str(self._worktree),
            source_folders=[str(folder) for folder in source_folders],
            shared_folders=[str(folder) for folder in shared_folders if not self._repository.is_relative_to(folder)],
            head_files=[str(file) for file in head_files if not file.is_relative_to(trialkit_folder)],
            trialkit_folder=str(trialkit_folder),
            leak_log=str(self._leak_log),
        )
        folder = self._scratch / "import_guard"
        folder.mkdir()
        shutil.copy(import_guard.__file__, folder / "sitecustomize.py")
        arguments_file = folder / import_guard.ARGUMENTS_FILE
        arguments_file.write_bytes(msgspec.json.encode(arguments))
        return ImportGuardSetup(str(folder), str(arguments_file), arguments)

    def _base_source_folders(self, installed_projects: list[Path], head_import_path: list[str]) -> list[Path]:
        """Return the worktree's folders that base must import from, in place of head's folders and installed copies."""
        folders = []
        for installed_project in installed_projects:
            at_base = self._to_base_path(installed_project)
            folders.extend([at_base / "src", at_base])
        # The caller may have added to the import path, as pytest and notebooks do.
        for entry in head_import_path:
            if _is_source_folder(Path(entry).resolve(), self._repository):
                folders.append(self._to_base_path(Path(entry)))
        return [folder for folder in folders if folder.is_dir()]


def _has_settings(file: Path) -> bool:
    return file.name != "pyproject.toml" or b"tool.trialkit" in file.read_bytes()


def _python_prefixes() -> list[Path]:
    """The folders of the virtual environment and of the Python that it was made from."""
    return [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]


def _is_source_folder(folder: Path, repository: Path) -> bool:
    """Whether the folder holds the repository's own code, and not that of a virtual environment inside it."""
    if not folder.is_relative_to(repository) or "site-packages" in folder.parts:
        return False
    prefixes = [prefix for prefix in _python_prefixes() if not repository.is_relative_to(prefix)]
    return not any(folder.is_relative_to(prefix) for prefix in prefixes)


def _find_installed_copies(repository: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder of the repository that `pip install .` copied, with the copied modules."""
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" not in origin or origin["dir_info"].get("editable"):
            continue
        url = urlsplit(origin.get("url", ""))
        folder = Path(url2pathname(url.path)).resolve()
        if _is_source_folder(folder, repository):
            modules = [Path(file.locate()).resolve() for file in distribution.files or () if file.suffix == ".py"]
            yield folder, modules
