"""`trialkit bench`: save a benchmark as a file that `trialkit run` can run, and write its reports afterwards."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import asdict, replace

from trialkit.api.run import RunRequest, plan_run
from trialkit.api.stored import open_run
from trialkit.bench.changed_tasks import describe_task_change, find_tasks_naming_changes, name_changes
from trialkit.bench.saved import read_benchmark, save_benchmark
from trialkit.bench.spec import (
    Benchmark,
    plan_benchmark_task,
    plan_runnable_tasks,
    resolve_benchmark,
    with_current_programs,
)
from trialkit.bench.spec import BenchOptions as BenchOptions
from trialkit.bench.task_validation import TaskProver
from trialkit.bench.unsupported_tasks import find_failed_builds, list_caveats, report_unsupported
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, quote_names
from trialkit.project.config import Config, find_config
from trialkit.project.git import repository_root, resolve_commit
from trialkit.records.runs import Run
from trialkit.runs.project import add_plugin_projects, open_project
from trialkit.store.database import Store
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.task import Task
from trialkit.tasks.workspaces import explain_files_left_out
from trialkit.tracing.clock import now
from trialkit.values.record import Record

PrintLine = Callable[[str], None]


class BenchRequest(Record):
    """The arguments of `trialkit bench`. `run` holds those that it shares with `trialkit run`."""

    tasks: tuple[str, ...]
    options: BenchOptions
    run: RunRequest
    base: str | None = None
    dry_run: bool = False

    @property
    def run_to_resume(self) -> str | None:
        if self.run.resume:
            return self.run.resume
        return "last" if self.run.retry_errors else None

    @property
    def earlier_run(self) -> str | None:
        """The run whose benchmark is reused: the one to resume or, with no tasks, the one that `--failed` names."""
        if self.run_to_resume:
            return self.run_to_resume
        return None if self.tasks else self.run.selection.failed


@contextmanager
def benchmark_file(request: BenchRequest, say: PrintLine, warn: PrintLine) -> Iterator[Path]:
    """Validate the tasks, and yield the benchmark's file for the caller to run. Then write that run's reports."""
    config = add_plugin_projects(find_config(request.run.config))
    file = None
    if request.earlier_run:
        benchmark, file = _load_earlier_benchmark(request.earlier_run, request, config)
        if benchmark.agent_digests and not request.run_to_resume:
            # This is a new run, which should try the agent as it is now.
            benchmark = _with_current_programs(benchmark, request, config)
            file = None
    else:
        benchmark = _new_benchmark(request, config, say, warn)
    if request.dry_run:
        with TemporaryDirectory() as folder:
            yield save_benchmark(benchmark, Path(folder))
        return

    output_folders = _create_output_folders(benchmark)
    Store(config.store, create=True).close()
    started = now()
    if file is None:
        file = save_benchmark(benchmark, config.store / "benchmarks")
    with ExitStack() as stack:
        # Check the tasks before any money is spent on models.
        if benchmark.has_models and not request.run_to_resume:
            with _plan_selected_tasks(request, benchmark, file) as (plans, concurrency):
                stack.enter_context(TaskProver(benchmark).prove_in_advance(plans, concurrency, say))
        yield file

    try:
        for report in _write_reports(config, file, started, output_folders):
            say(f"Report: {report}")
    except Exception as error:  # The run is stored, so this must not change its verdict.
        warn(f"warning: the benchmark's report was not written: {error}. `trialkit report` tries again.")


def _new_benchmark(request: BenchRequest, config: Config, say: PrintLine, warn: PrintLine) -> Benchmark:
    if not request.tasks:
        raise UsageError("name a task: a folder, a folder of tasks, a file, or a sentence in quotes")
    if config.projects and not request.run.project:
        raise UsageError(f"the config has the projects {quote_names(config.projects)}: name one with --project")
    if request.base and resolve_commit(repository_root(config.root.resolve()), request.base):
        raise UsageError(f"benchmarks are not kept in git: give --base an earlier run, not the ref {request.base}")
    with open_project(config, request.run.project, request.run.flags) as project:
        tasks, plans, skipped = _find_runnable_tasks(request, project.settings, config.store)
        for note in explain_files_left_out(tasks):
            say(note)
        benchmark = resolve_benchmark(tasks, request.options, project.settings)
        if not request.dry_run:
            return replace(benchmark, skipped=skipped)
        for caveat in list_caveats(plans, skipped):
            warn(f"warning: {caveat}")
        return benchmark


def _find_runnable_tasks(
    request: BenchRequest, settings: Settings, store: Path
) -> tuple[list[Task], list[TaskPlan], dict[str, str]]:
    """Return the tasks that can run, their plans, and the reason for each task that `--skip-broken` leaves out."""
    reasons: dict[str, str] = {}

    def note_unreadable(path: Path, error: UsageError) -> None:
        name = str(path) if path.name in reasons else path.name
        reasons[name] = str(name_changes(error, store))

    tasks = find_tasks(request.tasks, request.options.workspace, note_unreadable)
    plans, planning_errors = plan_runnable_tasks(tasks, request.options, settings.sandbox)
    reasons |= planning_errors

    selection = request.run.selection
    wanted = [plan for plan in plans if not selection.case or plan.task.id in selection.case]
    if selection.case and wanted:
        reasons = {name: reason for name, reason in reasons.items() if name in selection.case}
    # A run of a few tasks does not wait for the builds of all of them. A failed build is then its trials' error.
    if request.dry_run or not (selection.limit or selection.sample or selection.tag or selection.failed):
        failed_builds = find_failed_builds(wanted)
        reasons |= failed_builds
        plans = [plan for plan in plans if plan.task.id not in failed_builds]
    runnable_count = sum(plan.task.id not in reasons for plan in wanted)
    report_unsupported(reasons, runnable_count, skip=settings.skip_broken)
    # A plan's own task may differ from the one that was read, as when its tests' image is replaced.
    runnable_ids = {plan.task.id for plan in plans}
    return [task for task in tasks if task.id in runnable_ids], plans, reasons


def _load_earlier_benchmark(reference: str, request: BenchRequest, config: Config) -> tuple[Benchmark, Path]:
    """Return a run's benchmark and its file. The request may repeat the original arguments, but not change them."""
    with open_run(reference, request.run.config) as (_, run):
        file = config.root / (run.evals[0].file if run.evals else "")
    if file.parent != config.store / "benchmarks" or not file.is_file():
        raise UsageError(f"run {run.id} is not a benchmark that was started in this store")
    benchmark = read_benchmark(file)

    original = asdict(benchmark.options)
    defaults = asdict(BenchOptions())
    changed = []
    for name, value in asdict(request.options).items():
        if value not in (original[name], defaults[name]):
            changed.append(f"--{name.replace('_', '-')}")
    if request.tasks and {task.id for task in find_tasks(request.tasks)} != benchmark.tasks.keys():
        changed.append("the tasks")
    if changed:
        raise UsageError(f"run {run.id} keeps its tasks, agents and limits: leave out {changed[0]}, or start a new run")
    if request.run_to_resume:
        _check_tasks_are_unchanged(run, benchmark, config)
    return benchmark, file


def _with_current_programs(benchmark: Benchmark, request: BenchRequest, config: Config) -> Benchmark:
    tasks = find_tasks([entry.source for entry in benchmark.tasks.values()], benchmark.workspace)
    with open_project(config, request.run.project, request.run.flags):  # The models may be the project's aliases.
        return with_current_programs(benchmark, tasks)


def _check_tasks_are_unchanged(run: Run, benchmark: Benchmark, config: Config) -> None:
    """Any resume refuses changed cases. This check comes first, because it can name the files."""
    with Store(config.store) as store:
        planned_digests = {case.id: case.fields["digest"] for case in store.cases.iter_cases(run.evals[0].dataset)}
    for task_id, planned_digest in planned_digests.items():
        entry = benchmark.tasks[task_id]
        task = find_tasks_naming_changes([entry.source], benchmark.workspace, config.store)[0]
        if task.digest != planned_digest:
            change = describe_task_change(task, entry, planned_digest)
            raise UsageError(f"run {run.id} cannot be resumed, because {change}. Undo that, or start a new run")


def _create_output_folders(benchmark: Benchmark) -> set[Path]:
    """Create the folder that `--output` names or, without that flag, those that the tasks name."""
    names = [task.output for task in benchmark.tasks.values()]
    if benchmark.options.output:
        names = [benchmark.options.output]
    folders = {Path(benchmark.folder, name) for name in names if name}
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"the output folder {folder} cannot be made: {error.strerror}") from None
    return folders


@contextmanager
def _plan_selected_tasks(
    request: BenchRequest, benchmark: Benchmark, file: Path
) -> Iterator[tuple[list[TaskPlan], int]]:
    """Yield the plans of the selected tasks and how many may run at once, with the project's environment in force."""
    selection = replace(request.run.selection, paths=[str(file)])
    with plan_run(replace(request.run, selection=selection)) as (project, _, eval_plans):
        case_ids = [case.id for eval_plan in eval_plans for case in eval_plan.cases]
        task_plans = []
        for case_id in case_ids:
            if case_id in benchmark.tasks:
                entry = benchmark.tasks[case_id]
                task = find_tasks([entry.source], benchmark.workspace)[0]
                task_plans.append(plan_benchmark_task(task, entry.backend, benchmark.options))
        yield task_plans, project.settings.concurrency


def _write_reports(config: Config, file: Path, started: float, output_folders: set[Path]) -> Iterator[Path]:
    """Write tables and a report into each output folder, or only a report into the store. Yield each report."""
    from trialkit.api.html_report import save_report
    from trialkit.sharing.artifacts import write_tables

    with Store(config.store) as store:
        run = _find_finished_run(store, file, started)
        if run is None:
            return  # A temporary run is not in the history.
        if not output_folders:
            yield save_report(run.id, store.runs.folder(run.id) / "report.html", config.file)
        for output_folder in sorted(output_folders):
            folder = output_folder / run.id
            folder.mkdir(exist_ok=True)
            write_tables(store, run, folder)
            yield save_report(run.id, folder / "report.html", config.file)


def _find_finished_run(store: Store, file: Path, since: float) -> Run | None:
    """Return the newest run of a benchmark's file that finished at or after `since`."""
    for run in store.runs.history():
        if any(info.file.endswith(file.name) for info in run.evals) and run.finished and run.finished >= since:
            return run
    return None
