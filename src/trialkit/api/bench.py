"""`trialkit bench`: from tasks to an eval's file, which `run` does the rest with."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import asdict, replace

from trialkit.api.run import RunRequest, planned
from trialkit.api.stored import opened_run
from trialkit.bench.saved import read_benchmark, save_benchmark
from trialkit.bench.spec import Benchmark, plan_for, settle
from trialkit.bench.spec import BenchOptions as BenchOptions
from trialkit.bench.task_validation import Proofs
from trialkit.errors import UsageError, quote_names
from trialkit.project.config import Config, find_config
from trialkit.project.git import repository_root, resolve_commit
from trialkit.runs.project import open_project
from trialkit.store.database import Store
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import TaskPlan
from trialkit.tracing.clock import now
from trialkit.values.record import Record

Say = Callable[[str], None]


class BenchRequest(Record):
    tasks: tuple[str, ...]
    options: BenchOptions
    run: RunRequest
    base: str | None = None
    dry: bool = False

    @property
    def resumed(self) -> str | None:
        return self.run.resume or ("last" if self.run.retry_errors else None)

    @property
    def earlier(self) -> str | None:
        """The run to resume or, if no tasks are given, whose failures to run again."""
        return self.resumed or (None if self.tasks else self.run.selection.failed)


@contextmanager
def benchmark_file(request: BenchRequest, say: Say, warn: Say) -> Iterator[Path]:
    """The file to run, its tasks proved. Afterwards the run is copied to the output folders."""
    config = find_config(request.run.config)
    benchmark, file = _as_it_was(request, config) if request.earlier else (_settled(request, config), None)
    if request.dry:
        with TemporaryDirectory() as folder:
            yield save_benchmark(benchmark, Path(folder))
        return
    named = [benchmark.options.output] if benchmark.options.output else [t.output for t in benchmark.tasks.values()]
    outputs = {Path(benchmark.folder, name) for name in named if name}
    for output in outputs:
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"the output folder {output} cannot be made: {error.strerror}") from None
    Store(config.store, create=True).close()
    began, file = now(), file or save_benchmark(benchmark, config.store / "benchmarks")
    with ExitStack() as proofs:
        if not request.resumed and benchmark.has_models:
            with _selected(request, benchmark, file) as (plans, concurrency):
                proofs.enter_context(Proofs(benchmark).made_first(plans, concurrency, say))
        yield file
    try:
        for report in _write_results(config, file, began, outputs):
            say(f"Report: {report}")
    except Exception as error:  # The run is stored, and its verdict stands.
        warn(f"warning: the benchmark's report was not written: {error}. `trialkit report` tries again.")


@contextmanager
def _selected(request: BenchRequest, benchmark: Benchmark, file: Path) -> Iterator[tuple[list[TaskPlan], int]]:
    """The selected tasks and how many may run at once, with the project's environment in force."""
    run = replace(request.run, selection=replace(request.run.selection, paths=[str(file)]))
    with planned(run) as (project, _, evals):
        entries = [benchmark.tasks[case.id] for each in evals for case in each.cases if case.id in benchmark.tasks]
        plans = [plan_for(find_tasks([entry.source])[0], entry.backend, benchmark.options) for entry in entries]
        yield plans, project.settings.concurrency


def _settled(request: BenchRequest, config: Config) -> Benchmark:
    if not request.tasks:
        raise UsageError("name a task: a folder, a folder of tasks, a file, or a sentence in quotes")
    if config.projects and not request.run.project:
        raise UsageError(f"the config has the projects {quote_names(config.projects)}: name one with --project")
    if request.base and resolve_commit(repository_root(config.root.resolve()), request.base):
        raise UsageError(f"no commit holds a benchmark: give --base an earlier run, not the git ref {request.base}")
    with open_project(config, request.run.project, request.run.flags) as project:
        return settle(find_tasks(request.tasks), request.options, project.settings)


def _as_it_was(request: BenchRequest, config: Config) -> tuple[Benchmark, Path]:
    """The first command may be typed again, or any part of it, but nothing may differ."""
    with opened_run(request.earlier or "last", request.run.config) as (_, run):
        file = config.root / run.evals[0].file
    if file.parent != config.store / "benchmarks" or not file.is_file():
        raise UsageError(f"run {run.id} is not a benchmark that was started in this store")
    benchmark = read_benchmark(file)
    given, then, unset = asdict(request.options), asdict(benchmark.options), asdict(BenchOptions())
    changed = [f"--{name.replace('_', '-')}" for name in given if given[name] not in (then[name], unset[name])]
    if request.tasks and {task.id for task in find_tasks(request.tasks)} != benchmark.tasks.keys():
        changed.append("the tasks")
    if changed:
        raise UsageError(f"run {run.id} keeps its tasks, agents and limits: leave out {changed[0]}, or start anew")
    return benchmark, file


def _write_results(config: Config, file: Path, began: float, outputs: set[Path]) -> Iterator[Path]:
    """Gives the reports."""
    from trialkit.api.html_report import save_report
    from trialkit.sharing.artifacts import write_tables

    with Store(config.store) as store:
        ours = (run for run in store.runs.history() if run.evals[0].file.endswith(file.name))
        if (run := next((run for run in ours if (run.finished or 0) >= began), None)) is None:
            return  # A temporary run is not in the history.
        for home in [output / run.id for output in sorted(outputs)] or [store.runs.folder(run.id)]:
            if outputs:
                home.mkdir(exist_ok=True)
                write_tables(store, run, home)
            yield save_report(run.id, home / "report.html", config.file)
