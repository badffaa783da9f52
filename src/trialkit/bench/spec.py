"""What a benchmark is asked to be, and all that is settled of it before it starts."""

import ast
import os
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec.structs import asdict

from trialkit.agents.programs import create_program_agent, is_program
from trialkit.agents.shell import ShellLimits
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.models.providers import resolve_endpoint
from trialkit.records.cases import Variant
from trialkit.records.flags import flag
from trialkit.sandbox.spec import PythonChoice
from trialkit.tasks.plan import TaskPlan, plan_task
from trialkit.tasks.task import Task
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

T = TypeVar("T")

WITHOUT_MODEL = ("oracle", "nop")
_AGENTS = ("shell", *WITHOUT_MODEL, "claude-code", "codex", "command:LINE")
_SOURCE = '''"""Written by `trialkit bench`. Runs that name this file need it in order to be resumed or rescored."""

from trialkit.bench.definition import define

define({!r})
'''


class BenchOptions(Record, kw_only=True):
    agent: Annotated[list[str], flag("What", f"{', '.join(_AGENTS)}. Repeatable. [default: shell]")] = []
    model: Annotated[list[str], flag("What", "PROVIDER/MODEL, or an alias. Repeatable.")] = []
    effort: Annotated[list[str], flag("What", "The shell agent's reasoning effort, such as low. Repeatable.")] = []

    max_steps: Annotated[int | None, flag("How", "Model calls in an attempt. [default: 40]")] = None
    max_cost: Annotated[float | None, flag("How", "US dollars after which an attempt ends.")] = None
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
        for name, least in {"max_steps": 1, "max_output": 1, "max_cost": 0, "timeout": 0, "command_timeout": 0}.items():
            if (value := getattr(self, name)) is not None and not least <= value < float("inf"):
                raise ValueError(f"--{name.replace('_', '-')} is a number from {least} up, not {value:g}")


class Entry(Record):
    """One task of a benchmark."""

    source: str
    """Its path, or its sentence."""
    backend: str
    limits: ShellLimits
    output: str | None = None


class Benchmark(Record):
    """Enough to build the eval again in a worker, or in a later release."""

    tasks: dict[str, Entry]
    variants: list[Variant]
    options: BenchOptions
    folder: str
    """Where the command was typed."""
    repeats: int | None = None
    sandboxes: str = ""
    scripts: tuple[str, ...] = ()
    """The files of agents that are commands."""

    @property
    def has_models(self) -> bool:
        return any(variant.get("model") for variant in self.variants)


def settle(tasks: Sequence[Task], options: BenchOptions, settings: Settings) -> Benchmark:
    """Flags outrank a project file. Whatever cannot run here raises UsageError."""
    if options.timeout is None and "timeout" in settings.given:
        options = msgspec.structs.replace(options, timeout=settings.timeout)
    variants = _variants(tasks, options)
    for name in {*options.model, options.judge, *(variant.get("model") for variant in variants)}:
        if name is not None:
            resolve_endpoint(name, settings.models)
    programs = [create_program_agent(each["agent"], each["model"]) for each in variants if is_program(each["agent"])]
    for task, program in product(tasks, programs):
        plan_for(task, settings.sandbox, options, program.options)
    plans = [plan_for(task, settings.sandbox, options) for task in tasks]
    specs = {str(spec) for plan in plans for spec in (plan.spec, *plan.verifier_specs) if spec}
    repeats = None if "repeats" in settings.given else _agreed([task.defaults.repeats for task in tasks], "repeats")
    entries = {plan.task.id: _entry(plan, options) for plan in plans}
    scripts = tuple(sorted({program.script for program in programs if program.script}))
    return Benchmark(entries, variants, options, str(Path.cwd()), repeats, ", ".join(sorted(specs)), scripts)


def plan_for(task: Task, backend: str | None, options: BenchOptions, needs: dict[str, Any] | None = None) -> TaskPlan:
    """`needs` are the sandbox options of the agent."""
    own = {name: value for name in ("network", "python") if (value := getattr(options, name))}
    return plan_task(task, backend, verifier=options.verifier, options=own | (needs or {}))


def limits_for(options: BenchOptions, task: Task | None) -> ShellLimits:
    flags = options.max_steps, options.max_cost, options.command_timeout, options.max_output
    own = asdict(task.defaults.limits) if task else {}
    given = zip(ShellLimits.__struct_fields__, flags, strict=True)
    chosen: dict[str, Any] = {name: own.get(name) if value is None else value for name, value in given}
    return ShellLimits(**{name: value for name, value in chosen.items() if value is not None})


def conditions(benchmark: Benchmark) -> dict[str, Any]:
    """What can change a result and is in no task's digest, by the name of its flag, for comparisons to tell."""
    found = {name: getattr(benchmark.options, name) for name in ("timeout", "verifier", "network", "python", "judge")}
    flags = ("max_steps", "max_cost", "command_timeout", "max_output")
    for name, own in zip(flags, ShellLimits.__struct_fields__, strict=True):
        values = {getattr(entry.limits, own) for entry in benchmark.tasks.values()} - {None}
        found[name] = ", ".join(f"{value:g}" for value in sorted(values)) or None
    return {f"--{name.replace('_', '-')}": value for name, value in found.items() if value is not None}


def source_of(task: Task) -> str:
    """What finds the task again."""
    return task.path or task.steps[0].instruction


def _entry(plan: TaskPlan, options: BenchOptions) -> Entry:
    task = plan.task
    for source in (source for step in task.steps for source in step.files):
        if options.output and Path(options.output).resolve().is_relative_to(source.path):
            raise UsageError(f"--output is in the workspace of {task.id}, where agents would read it: name another")
    return Entry(source_of(task), plan.spec.backend, limits_for(options, task), task.defaults.output)


def _variants(tasks: Sequence[Task], options: BenchOptions) -> list[Variant]:
    agents = options.agent or ["shell"]
    for agent in agents:
        if agent not in ("shell", *WITHOUT_MODEL) and not is_program(agent):
            raise UsageError(
                f'there is no agent "{agent}": there are {quote_names(_AGENTS)}.{did_you_mean(agent, _AGENTS)}'
            )
    if options.effort and "shell" not in agents:
        raise UsageError("--effort is for the shell agent alone: leave it out, or add --agent shell")
    cells: list[Variant] = []
    for agent in agents:
        if agent in WITHOUT_MODEL:
            cells.append({"agent": agent, "model": None, "effort": None})
            continue
        if not (models := (*options.model,) or _agreed([task.defaults.models for task in tasks], "model")):
            raise UsageError("name a model, as in --model openai/gpt-5-mini, or try the tasks with --agent oracle")
        efforts: Sequence[str | None] = [None]
        if agent == "shell":
            efforts = (*options.effort,) or _agreed([task.defaults.efforts for task in tasks], "effort") or efforts
        cells += [{"agent": agent, "model": name, "effort": effort} for name in models for effort in efforts]
    used = [axis for axis in cells[0] if any(cell[axis] for cell in cells)]
    return [{axis: cell[axis] for axis in used} for cell in cells]


def _agreed(values: Sequence[T], name: str) -> T | None:
    """Every variant runs on every task, so the project files that have a default must have the same one."""
    if len(distinct := set(filter(None, values))) > 1:
        raise UsageError(f"the tasks' project files differ on this: give --{name}, or benchmark them one by one")
    return next(iter(distinct), None)


def write_eval(benchmark: Benchmark, folder: Path) -> Path:
    """The benchmark as an eval's file, named by its content."""
    text = _SOURCE.format(msgspec.json.encode(benchmark).decode())
    file = folder / f"bench_{digest(text)}.py"
    folder.mkdir(parents=True, exist_ok=True)
    (draft := file.with_suffix(f".{os.getpid()}")).write_text(text, encoding="utf-8")
    return draft.replace(file)


def read_eval(file: Path) -> Benchmark:
    stored = ast.literal_eval(file.read_text(encoding="utf-8").partition("\ndefine")[2])
    return msgspec.json.decode(stored, type=Benchmark)
