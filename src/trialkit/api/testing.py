"""Evals as another test runner sees them: found file by file, and judged one variant at a time."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.variant_verdicts import VariantVerdict, split_verdict
from trialkit.api.run import RunRequest, planned
from trialkit.errors import UsageError, quote_names
from trialkit.evals.definition import MODULE_EVALS, Eval
from trialkit.evals.loading import check_module_name_clashes, load_evals
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.config import find_config
from trialkit.project.discovery import find_eval_files
from trialkit.records.cases import Variant
from trialkit.records.runs import Selection
from trialkit.runs.collection import files_without_evals
from trialkit.runs.project import open_project
from trialkit.runs.session import RunSession, all_jobs, open_store
from trialkit.values.jsonable import canonical_json


class EvalVariant(NamedTuple):
    eval: Eval
    variant: Variant


class ProjectEvals:
    """One project's evals. Its environment and import path are in force only while they load and run."""

    def __init__(self, folder: Path, project: str | None, is_test_module: Callable[[Path], bool]) -> None:
        self._is_test_module = is_test_module
        self._folder = folder
        with chdir(folder):
            self._config = find_config()
        projects = self._config.projects
        self._project = project or (projects[0] if len(projects) == 1 else "")
        self._files: dict[Path, set[Path]] = {}
        self._loaded: dict[Path, list[EvalVariant]] = {}
        self._path: list[str] = []
        self._skipped: dict[Path, str] = {}
        self._empty: list[Path] = []

    def warnings(self) -> list[str]:
        """For files that look like an eval's, and gave none."""
        skipped = {}
        for file, why in self._skipped.items():
            if file not in self._loaded and not self._is_test_module(file):
                skipped[file] = why
        with chdir(self._folder):
            return list(files_without_evals(skipped, self._empty))

    def holds(self, file: Path, named: bool) -> bool:
        """Whether `trialkit run` would look for evals in this file, which the user may have `named`."""
        file, root = file.resolve(), self._config.root
        if named and not self._config.projects:
            return True
        start = root if file.is_relative_to(root) else file.parent
        if start not in self._files:
            self._files[start] = set()
            for name in [self._project] if self._project else self._config.projects or [""]:
                with open_project(self._config, name) as project:
                    found = find_eval_files(root, [str(start)], project.settings, bool(name), self._skipped.__setitem__)
                    self._files[start].update(each.resolve() for each in found)
        return file in self._files[start]

    def tests(self, file: Path, module: object = None) -> list[EvalVariant]:
        """One for each of a file's evals and variants. `module` is the file, where the caller has imported it."""
        if self._config.projects and not self._project:
            raise UsageError(
                f"the config has the projects {quote_names(self._config.projects)}, "
                "and each needs a process of its own. "
                "Name one with --trialkit-project, or leave evals out with -p no:trialkit."
            )
        if (file := file.resolve()) not in self._loaded:
            with self._as_in_run(), open_project(self._config, self._project) as project:
                before = set(sys.path)
                evals = getattr(module, MODULE_EVALS, []) if module else load_evals(file)
                if not (evals or module):
                    self._empty.append(file)
                self._path += [entry for entry in sys.path if entry not in before]
                resolved = [ResolvedEval(each, project.settings, Selection()) for each in evals]
                self._loaded[file] = [EvalVariant(each.eval, variant) for each in resolved for variant in each.variants]
        return self._loaded[file]

    def run(self, tests: Sequence[EvalVariant]) -> list[VariantVerdict]:
        """Run them as one stored run, and give each one's outcome. Raises UsageError where `run` would exit with 2."""
        check_module_name_clashes(list(self._loaded))
        with self._as_in_run():
            return self._run(tests)

    @contextmanager
    def _as_in_run(self) -> Iterator[None]:
        """The test runner's own filters could turn an eval's warning into an error, which `run` would not."""
        path = sys.path[:]
        sys.path[:0] = self._path
        try:
            with chdir(self._folder), warnings.catch_warnings(action="default"):
                yield
        finally:
            sys.path[:] = path

    def _run(self, tests: Sequence[EvalVariant]) -> list[VariantVerdict]:
        keys = [(test.eval.name, canonical_json(test.variant)) for test in tests]
        evals, wanted = list(dict.fromkeys(test.eval for test in tests)), set(keys)
        with planned(RunRequest(project=self._project), evals) as (project, run, whole), open_store(project) as store:
            plans = []
            for each in whole:
                variants = [
                    variant for variant in each.info.variants if (each.info.name, canonical_json(variant)) in wanted
                ]
                plans.append(each._replace(info=replace(each.info, variants=variants)))
            run = replace(run, evals=[each.info for each in plans], warnings=[*self.warnings(), *run.warnings])
            session = RunSession(project, store, run, plans)
            session.run_jobs(all_jobs(run.id, plans), ())
        assert session.summary
        if session.summary.status == "interrupted":
            raise KeyboardInterrupt
        ran = [(each.info.name, canonical_json(variant)) for each in plans for variant in each.info.variants]
        found = dict(zip(ran, split_verdict(session.summary), strict=True))
        return [found.get(key, VariantVerdict("failed", "this variant was not in the run")) for key in keys]
