"""The sandboxes that a task needs on this machine. Planning finds what cannot be had before anything is spent."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.sandbox.dockerfile import read_dockerfile
from trialkit.sandbox.open import choose
from trialkit.sandbox.spec import ENGINES, Spec
from trialkit.tasks.task import Environment, Step, Task, Verifier

_FROM_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


class Plan(Record):
    task: Task
    spec: Spec
    graders: tuple[Spec | None, ...]
    """For each step, its verifier's sandbox, or None where that is the agent's."""
    notes: tuple[str, ...] = ()
    needs_proof: bool = False
    """Its tests run without their own image, so only the reference solution can show that they work."""


def plan_task(
    task: Task,
    backend: str | None = None,
    *,
    verifier: Literal["separate", "shared"] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Plan:
    """`verifier` outranks the task's own mode, and `options`, as for an eval's sandbox, its environment."""
    options = dict(options or {})
    spec = _spec(task, task.environment, backend, options)
    graders, stand_ins = [], list[str]()
    if spec.backend == "bubblewrap" and task.has_solution and verifier != "shared":
        task = replace(task, steps=tuple(_with_usable_verifier(task, step, stand_ins) for step in task.steps))
    for step in task.steps:
        separate = step.verifier and (step.verifier.separate if verifier is None else verifier == "separate")
        graders.append(_grader(task, step.verifier, spec, options) if step.verifier and separate else None)
        if step.verifier and step.verifier.command is None and spec.backend == "folder":
            raise UsageError(
                f"{task.path}: test.sh needs /tests and /logs, which a plain folder cannot give. "
                "Use another --sandbox, or a project file with a `verify` command"
            )
        variables(task, step.verifier.env if step.verifier else {})
    notes = [
        f"the agent is given the host's {found[1]}"
        for value in task.environment.env.values()
        if (found := _FROM_HOST.fullmatch(value)) and found[1] in os.environ
    ]
    if task.environment.network and not spec.options.network:
        notes.append("the task allows the network, and it ran without")
    if task.environment.cpus and spec.backend not in ENGINES:
        notes.append(f"cpus = {task.environment.cpus:g} is not enforced")
    return Plan(task, spec, tuple(graders), (*notes, *dict.fromkeys(stand_ins)), bool(stand_ins))


def _with_usable_verifier(task: Task, step: Step, notes: list[str]) -> Step:
    """Harbor's scaffold gives the tests an image that needs an engine, whether or not they use what it installs."""
    verifier = step.verifier
    if not (verifier and verifier.bundled and verifier.environment and (context := verifier.environment.context)):
        return step
    try:
        read_dockerfile(Path(context.path, "Dockerfile"))
    except UsageError:
        if Path(context.path, "test.sh").is_file():
            notes.append("tests/Dockerfile needs an engine, so the tests ran in a fresh copy of the task's environment")
            environment = replace(verifier.environment, context=task.environment.context, image=task.environment.image)
            return replace(step, verifier=replace(verifier, environment=environment, bundled=False))
    return step


def _grader(task: Task, verifier: Verifier, agent: Spec, options: dict[str, Any]) -> Spec:
    try:
        spec = _spec(task, verifier.environment, agent.backend, options) if verifier.environment else agent
    except UsageError as error:
        raise UsageError(f"{error}. A shared verifier runs the tests without this environment") from None
    return replace(spec, options=replace(spec.options, files=None))


def _spec(task: Task, environment: Environment, backend: str | None, options: dict[str, Any]) -> Spec:
    dockerfile = str(Path(environment.context.path, "Dockerfile")) if environment.context else None
    own = {name: getattr(environment, name) for name in ("image", "workdir", "memory_mb", "disk_mb", "cpus")}
    own |= {"dockerfile": dockerfile, "build_timeout": environment.build_timeout, "exclude": task.exclude}
    merged = {name: value for name, value in own.items() if value} | options
    merged["env"] = variables(task, environment.env) | options.get("env", {})
    spec = choose(merged, backend, task.folder)
    chosen = spec.options
    if spec.backend in ENGINES:
        # Only an engine gives a network of the sandbox's own. On bubblewrap it would be the host's, loopback included.
        chosen = replace(chosen, network=options.get("network", environment.network))
        chosen = replace(chosen, dockerfile=None) if chosen.image else chosen
    return replace(spec, options=chosen)


def variables(task: Task, given: dict[str, str]) -> dict[str, str]:
    """A value that is all `${NAME}` or `${NAME:-default}` comes from the host's environment."""
    filled = dict(given)
    for name, value in given.items():
        if found := _FROM_HOST.fullmatch(value):
            if (known := os.environ.get(found[1], found[2])) is None:
                raise UsageError(f"{task.path}: the task needs the variable {found[1]}, which is not set")
            filled[name] = known
    return filled
