"""The options of `trialkit bench`, and the `Benchmark` that they and the tasks resolve to before a run starts."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec.structs import asdict, replace

from trialkit.agents.programs import COMMAND_PREFIX, ProgramAgent, check_tools, is_program
from trialkit.agents.shell import ShellLimits
from trialkit.bench.programs import ProgramFactory, check_nothing_is_exposed, list_task_tools
from trialkit.bench.shell_agents import is_shell_agent, list_mcp_servers, normalize_shell_name, shell_sandbox_options
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.models.providers import resolve_endpoint
from trialkit.records.cases import Variant
from trialkit.records.flags import flag
from trialkit.sandbox.spec import PythonChoice
from trialkit.tasks.inputs import digest_inputs
from trialkit.tasks.plan import TaskPlan, plan_task
from trialkit.tasks.task import Task
from trialkit.values.record import Record

T = TypeVar("T")

AGENTS_WITHOUT_MODEL = ("oracle", "nop")
_AGENTS = ("shell", *AGENTS_WITHOUT_MODEL, "claude-code", "codex", "mini-swe-agent", "command:LINE")
_AGENT_HELP = f"{', '.join(_AGENTS)}. shell takes +editor, +caching and +compaction. Repeatable. [default: shell]"
_LIMITS_BY_OPTION = {
    "max_steps": "steps",
    "max_cost": "cost",
    "max_tokens": "tokens",
    "command_timeout": "command_time",
    "max_output": "output",
}
"""The field of `ShellLimits` that each option sets."""


class BenchOptions(Record, kw_only=True):
    """The flags that `trialkit bench` has in addition to those of `trialkit run`."""

    agent: Annotated[list[str], flag("What", _AGENT_HELP)] = []
    model: Annotated[list[str], flag("What", "PROVIDER/MODEL, or an alias. Repeatable.")] = []
    effort: Annotated[list[str], flag("What", "The shell agent's reasoning effort, such as low. Repeatable.")] = []
    mount_agent: Annotated[str | None, flag("What", "Mount this folder at $AGENT, for a command: agent.")] = None
    workspace: Annotated[str | None, flag("What", "Start every task from a copy of this folder.")] = None

    max_steps: Annotated[int | None, flag("How", "Model calls in an attempt. [default: 40]")] = None
    max_cost: Annotated[float | None, flag("How", "US dollars after which an attempt ends.")] = None
    max_tokens: Annotated[int | None, flag("How", "Input and output tokens after which an attempt ends.")] = None
    timeout: Annotated[float | None, flag("How", "Seconds for the agent, 0 for no limit. [default: 3600]")] = None
    command_timeout: Annotated[float | None, flag("How", "Seconds for a command. [default: 60]")] = None
    max_output: Annotated[int | None, flag("How", "Characters shown of a command's output. [default: 16000]")] = None
    network: Annotated[bool, flag("How", "Give sandboxes the network: on bubblewrap, the host's own.")] = False
    python: Annotated[PythonChoice | None, flag("How", "On bubblewrap, `current` brings this Python's packages.")] = (
        None
    )

    verifier: Annotated[Literal["separate", "shared"] | None, flag("Gate", "Where tests run, for every task.")] = None
    prove: Annotated[bool, flag("Gate", "First check that each task's solution passes, and that no work fails.")] = True
    pass_at: Annotated[float, flag("Gate", "The least reward that passes.", gt=0, le=1)] = 1.0
    judge: Annotated[str | None, flag("Gate", "A model that grades the tasks that have no tests.")] = None

    output: Annotated[str | None, flag("Output", "A folder for the report, summary and CSV.", "--output", "-o")] = None

    def __post_init__(self) -> None:
        minimums = {"max_steps": 1, "max_tokens": 1, "max_output": 1, "max_cost": 0, "timeout": 0, "command_timeout": 0}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None and not minimum <= value < float("inf"):
                raise ValueError(f"{_flag_name(name)} is a number from {minimum} up, not {value:g}")


class TaskEntry(Record):
    """One task of a benchmark, and how it is run."""

    source: str
    """The task's path or, for a task that was typed as a sentence, that sentence."""
    backend: str
    limits: ShellLimits
    output: str | None = None
    digest: str = ""
    """The task's digest when the benchmark was saved. Empty if an earlier release saved it."""
    inputs: dict[str, str] = {}
    """The digest that each of the task's files had then."""


class Benchmark(Record):
    """Everything that is needed to build a benchmark's eval. It is stored, so its field names must not change."""

    tasks: dict[str, TaskEntry]
    variants: list[Variant]
    options: BenchOptions
    folder: str
    """The folder in which the command was typed."""
    repeats: int | None = None
    sandboxes: str = ""
    """A description of the tasks' sandboxes, for the run's record."""
    scripts: tuple[str, ...] = ()
    """The files that `command:` agents run."""
    skipped: dict[str, str] = {}
    """The tasks that `--skip-broken` left out, each with the reason why it cannot run."""
    agent_digests: dict[str, str] = {}
    """The digest of the script or the mounted folder of each `command:` agent that has one."""

    @property
    def mounted_agent(self) -> str | None:
        """The absolute path of `--mount-agent`."""
        if self.options.mount_agent is None:
            return None
        return str(Path(self.folder, self.options.mount_agent))

    @property
    def workspace(self) -> str | None:
        """The absolute path of `--workspace`."""
        if self.options.workspace is None:
            return None
        return str(Path(self.folder, self.options.workspace))

    @property
    def has_models(self) -> bool:
        return any(variant.get("model") for variant in self.variants)


def resolve_benchmark(tasks: Sequence[Task], options: BenchOptions, settings: Settings) -> Benchmark:
    """Combine the flags with the tasks' defaults, which they override. Raise UsageError for what cannot run here."""
    if options.timeout is None and "timeout" in settings.given:
        options = replace(options, timeout=settings.timeout)
    variants = _list_variants(tasks, options)
    options = _with_mounted_agent(options, settings)

    # This call is made for its error, if a model is unknown.
    for model in {*options.model, options.judge, *(variant.get("model") for variant in variants)}:
        if model is not None:
            resolve_endpoint(model, settings.models)

    plans = [plan_benchmark_task(task, settings.sandbox, options) for task in tasks]
    repeats = None
    if "repeats" not in settings.given:
        repeats = _common_default([task.defaults.repeats for task in tasks], "repeats")
    benchmark = Benchmark(
        tasks={plan.task.id: _make_entry(plan, options) for plan in plans},
        variants=variants,
        options=options,
        folder=str(Path.cwd()),
        repeats=repeats,
        sandboxes=_describe_sandboxes(plans),
    )
    return with_current_programs(benchmark, tasks)


def with_current_programs(benchmark: Benchmark, tasks: Sequence[Task]) -> Benchmark:
    """Check the agent programs as they are now, and return the benchmark with their scripts and digests."""
    if benchmark.mounted_agent:
        check_nothing_is_exposed([benchmark.mounted_agent], tasks)
    factory = ProgramFactory(benchmark.folder, benchmark.mounted_agent)
    programs: list[ProgramAgent] = []
    for variant in benchmark.variants:
        if is_program(variant["agent"]):
            programs.append(factory.create(variant["agent"], variant["model"]))
    for program in programs:
        check_nothing_is_exposed(list(program.options["binds"].values()), tasks)
    return replace(
        benchmark,
        scripts=tuple(sorted({program.script for program in programs if program.script})),
        agent_digests={program.name: program.digest for program in programs if program.digest},
    )


def plan_runnable_tasks(
    tasks: Sequence[Task], options: BenchOptions, backend: str | None
) -> tuple[list[TaskPlan], dict[str, str]]:
    """Return the plans of the tasks that can run here, and for each other task's id the reason why it cannot."""
    plans = []
    reasons = {}
    for task in tasks:
        try:
            if _has_shell_agent(options) and list_mcp_servers(task):
                plan_benchmark_task(task, backend, options, shell_sandbox_options(task))
            for program in filter(is_program, options.agent):
                check_tools(program, list_task_tools(task))
            plans.append(plan_benchmark_task(task, backend, options))
        except UsageError as error:
            reasons[task.id] = str(error)
    return plans, reasons


def plan_benchmark_task(
    task: Task, backend: str | None, options: BenchOptions, agent_options: dict[str, Any] | None = None
) -> TaskPlan:
    """Plan a task's sandboxes. `agent_options` are the sandbox options that the agent needs."""
    sandbox_options: dict[str, Any] = {}
    if options.network:
        sandbox_options["network"] = options.network
    if options.python:
        sandbox_options["python"] = options.python
    sandbox_options.update(agent_options or {})
    return plan_task(task, backend, verifier=options.verifier, options=sandbox_options)


def resolve_limits(options: BenchOptions, task: Task | None) -> ShellLimits:
    """Take each limit from its flag, or else from the task's defaults, or else from the shell agent's."""
    task_limits = asdict(task.defaults.limits) if task else {}
    limits: dict[str, Any] = {}
    for option, limit in _LIMITS_BY_OPTION.items():
        value = getattr(options, option)
        if value is None:
            value = task_limits.get(limit)
        if value is not None:
            limits[limit] = value
    return ShellLimits(**limits)


def list_conditions(benchmark: Benchmark) -> dict[str, Any]:
    """Return, by flag, the options that can change a result and are in no task's digest. Comparisons report them."""
    conditions = {}
    for option in ("timeout", "verifier", "network", "python", "judge"):
        value = getattr(benchmark.options, option)
        if value is not None:
            conditions[_flag_name(option)] = value
    for option, limit in _LIMITS_BY_OPTION.items():
        values = {getattr(entry.limits, limit) for entry in benchmark.tasks.values()} - {None}
        if values:
            conditions[_flag_name(option)] = ", ".join(f"{value:.12g}" for value in sorted(values))
    if benchmark.agent_digests:
        conditions["the agent's files"] = ", ".join(sorted(set(benchmark.agent_digests.values())))
    return conditions


def get_task_source(task: Task) -> str:
    """Return the text from which `find_tasks` finds the task again: its path, or its sentence."""
    return task.path or task.steps[0].instruction


def _has_shell_agent(options: BenchOptions) -> bool:
    return not options.agent or any(is_shell_agent(agent) for agent in options.agent)


def _with_mounted_agent(options: BenchOptions, settings: Settings) -> BenchOptions:
    """Take `--mount-agent` from the config if it is not given. Only a `command:` agent has a use for it."""
    has_command = any(agent.startswith(COMMAND_PREFIX) for agent in options.agent)
    if options.mount_agent is None:
        return replace(options, mount_agent=settings.mount_agent) if has_command else options
    if not has_command:
        raise UsageError(
            "--mount-agent needs the command that starts your agent, as in --agent 'command:$AGENT/run.sh'"
        )
    return options


def _flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


def _describe_sandboxes(plans: Sequence[TaskPlan]) -> str:
    descriptions: set[str] = set()
    for plan in plans:
        descriptions.update(str(spec) for spec in (plan.spec, *plan.verifier_specs) if spec)
    return ", ".join(sorted(descriptions))


def _make_entry(plan: TaskPlan, options: BenchOptions) -> TaskEntry:
    task = plan.task
    if options.output:
        _check_output_folder(Path(options.output).resolve(), task)
    limits = resolve_limits(options, task)
    return TaskEntry(
        source=get_task_source(task),
        backend=plan.spec.backend,
        limits=limits,
        output=task.defaults.output,
        digest=task.digest,
        inputs=digest_inputs(task),
    )


def _check_output_folder(folder: Path, task: Task) -> None:
    for step in task.steps:
        if any(folder.is_relative_to(source.path) for source in step.files):
            raise UsageError(f"--output is in the workspace of {task.id}, where agents would read it: name another")


def _list_variants(tasks: Sequence[Task], options: BenchOptions) -> list[Variant]:
    """Return each combination of agent, model and effort. An axis that no variant uses is left out."""
    agents = [normalize_shell_name(agent) if is_shell_agent(agent) else agent for agent in options.agent or ["shell"]]
    for agent in agents:
        if agent not in AGENTS_WITHOUT_MODEL and not is_shell_agent(agent) and not is_program(agent):
            raise UsageError(
                f'there is no agent "{agent}": there are {quote_names(_AGENTS)}.{did_you_mean(agent, _AGENTS)}'
            )
    if options.effort and not _has_shell_agent(options):
        raise UsageError("--effort is for the shell agent alone: leave it out, or add --agent shell")

    variants: list[Variant] = []
    for agent in dict.fromkeys(agents):
        for model, effort in product(_choose_models(agent, tasks, options), _choose_efforts(agent, tasks, options)):
            variants.append({"agent": agent, "model": model, "effort": effort})
    for axis in ("model", "effort"):
        if not any(variant[axis] for variant in variants):
            for variant in variants:
                del variant[axis]
    return variants


def _choose_models(agent: str, tasks: Sequence[Task], options: BenchOptions) -> Sequence[str | None]:
    if agent in AGENTS_WITHOUT_MODEL:
        return [None]
    if options.model:
        return options.model
    models = _common_default([task.defaults.models for task in tasks], "model")
    if not models:
        raise UsageError("name a model, as in --model openai/gpt-5-mini, or try the tasks with --agent oracle")
    return models


def _choose_efforts(agent: str, tasks: Sequence[Task], options: BenchOptions) -> Sequence[str | None]:
    if not is_shell_agent(agent):
        return [None]
    if options.effort:
        return options.effort
    efforts = _common_default([task.defaults.efforts for task in tasks], "effort")
    return efforts or [None]


def _common_default(defaults: Sequence[T], option: str) -> T | None:
    """Every variant runs on every task, so the tasks that have a default must have the same one."""
    distinct = {default for default in defaults if default}
    if len(distinct) > 1:
        raise UsageError(f"the tasks' project files differ on this: give --{option}, or benchmark them one by one")
    return distinct.pop() if distinct else None
