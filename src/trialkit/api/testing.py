"""The interface for test runners such as pytest: find evals file by file, and give a verdict for each variant."""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.variant_verdicts import VariantVerdict, split_verdict
from trialkit.api.run import RunRequest, plan_run
from trialkit.errors import UsageError, quote_names
from trialkit.evals.definition import MODULE_EVALS, Eval
from trialkit.evals.loading import load_evals
from trialkit.evals.python_files import check_module_name_clashes
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.config import find_config
from trialkit.project.discovery import find_eval_files
from trialkit.records.cases import Variant
from trialkit.records.runs import Selection
from trialkit.runs.collection import files_without_evals
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import add_plugin_projects, open_project
from trialkit.runs.session import RunSession, all_jobs, open_store
from trialkit.values.jsonable import canonical_json


class EvalVariant(NamedTuple):
    """One variant of one eval, which a test runner presents as one test."""

    eval: Eval
    variant: Variant


class ProjectEvals:
    """One project's evals. Its environment and import path are in force only while they load and run."""

    def __init__(self, folder: Path, project: str | None, is_test_module: Callable[[Path], bool]) -> None:
        self._is_test_module = is_test_module
        self._folder = folder
        with chdir(folder):
            self._config = add_plugin_projects(find_config())
        projects = self._config.projects
        if not project and len(projects) == 1:
            project = projects[0]
        self._project = project or ""
        self._eval_files_by_folder: dict[Path, set[Path]] = {}
        self._tests_by_file: dict[Path, list[EvalVariant]] = {}
        self._added_import_paths: list[str] = []
        """What loading the evals added to sys.path, which they need again when they run."""
        self._skip_reasons: dict[Path, str] = {}
        self._files_without_evals: list[Path] = []

    def warnings(self) -> list[str]:
        """Return a warning for each file that looks like an eval file, but was skipped or defined no eval."""
        skipped = {}
        for file, reason in self._skip_reasons.items():
            if file not in self._tests_by_file and not self._is_test_module(file):
                skipped[file] = reason
        with chdir(self._folder):
            return list(files_without_evals(skipped, self._files_without_evals))

    def includes_file(self, file: Path, is_on_command_line: bool) -> bool:
        """Whether `trialkit run` would look for evals in this file."""
        if is_on_command_line and not self._config.projects:
            return True
        file = file.resolve()
        root = self._config.root
        folder = root if file.is_relative_to(root) else file.parent
        if folder not in self._eval_files_by_folder:
            # The entry is made first, so that an error in discovery is raised once, and not again for every file.
            self._eval_files_by_folder[folder] = set()
            self._eval_files_by_folder[folder].update(self._discover(folder))
        return file in self._eval_files_by_folder[folder]

    def tests(self, file: Path, module: object = None) -> list[EvalVariant]:
        """Return a test for each variant of each eval in a file. Pass `module` if the file is already imported."""
        if self._config.projects and not self._project:
            raise UsageError(
                f"the config has the projects {quote_names(self._config.projects)}, "
                "and each needs a process of its own. "
                "Name one with --trialkit-project, or leave evals out with -p no:trialkit."
            )
        file = file.resolve()
        if file not in self._tests_by_file:
            self._tests_by_file[file] = self._load(file, module)
        return self._tests_by_file[file]

    def run(self, tests: Sequence[EvalVariant]) -> list[VariantVerdict]:
        """Run the tests as one stored run, and return their verdicts. Raises UsageError if the request is invalid."""
        check_module_name_clashes(list(self._tests_by_file))
        with self._run_environment():
            return self._run(tests)

    def _discover(self, folder: Path) -> Iterator[Path]:
        """Yield the eval files under a folder: those of the chosen project, or else those of every project."""
        project_names = [self._project]
        if not self._project and self._config.projects:
            project_names = list(self._config.projects)
        on_skip = self._skip_reasons.__setitem__
        for name in project_names:
            with open_project(self._config, name) as project:
                files = find_eval_files(
                    self._config.root, [str(folder)], project.settings, only_included=bool(name), on_skip=on_skip
                )
                resolved_files = [file.resolve() for file in files]
            yield from resolved_files

    def _load(self, file: Path, module: object) -> list[EvalVariant]:
        with self._run_environment(), open_project(self._config, self._project) as project:
            import_paths_before = set(sys.path)
            if module:
                evals = getattr(module, MODULE_EVALS, [])
            else:
                evals = load_evals(file)
                if not evals:
                    self._files_without_evals.append(file)
            self._added_import_paths += [entry for entry in sys.path if entry not in import_paths_before]
            tests = []
            for eval in evals:
                resolved = ResolvedEval(eval, project.settings, Selection())
                tests += [EvalVariant(resolved.eval, variant) for variant in resolved.variants]
            return tests

    @contextmanager
    def _run_environment(self) -> Iterator[None]:
        """Set the working folder, the import path and the warning filters as `trialkit run` has them.

        The test runner's own filters could turn an eval's warning into an error.
        """
        original_path = sys.path[:]
        sys.path[:0] = self._added_import_paths
        try:
            with chdir(self._folder), warnings.catch_warnings(action="default"):
                yield
        finally:
            sys.path[:] = original_path

    def _run(self, tests: Sequence[EvalVariant]) -> list[VariantVerdict]:
        test_keys = [_key(test.eval.name, test.variant) for test in tests]
        selected_keys = set(test_keys)
        evals = list(dict.fromkeys(test.eval for test in tests))
        request = RunRequest(project=self._project)
        with plan_run(request, evals) as (project, run, full_plans), open_store(project) as store:
            plans = [_keep_selected_variants(plan, selected_keys) for plan in full_plans]
            run = replace(run, evals=[plan.info for plan in plans], warnings=[*self.warnings(), *run.warnings])
            session = RunSession(project, store, run, plans)
            session.run_jobs(all_jobs(run.id, plans), ())
        assert session.summary
        if session.summary.status == "interrupted":
            raise KeyboardInterrupt

        run_keys = [_key(plan.info.name, variant) for plan in plans for variant in plan.info.variants]
        verdicts = dict(zip(run_keys, split_verdict(session.summary), strict=True))
        not_run = VariantVerdict("failed", "this variant was not in the run")
        return [verdicts.get(key, not_run) for key in test_keys]


def _key(eval_name: str, variant: Variant) -> Hashable:
    return eval_name, canonical_json(variant)


def _keep_selected_variants(plan: EvalPlan, selected_keys: set[Hashable]) -> EvalPlan:
    variants = [variant for variant in plan.info.variants if _key(plan.info.name, variant) in selected_keys]
    return plan._replace(info=replace(plan.info, variants=variants))
