"""Choose the sandboxes that a task needs on this machine, so that problems are reported before any money is spent."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast

from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.sandbox.backend import ComposeBackend
from trialkit.sandbox.selection import choose_sandbox, load_backend
from trialkit.sandbox.spec import SandboxSpec
from trialkit.tasks.task import COMPOSE_FILE_NAME, Environment, Step, Task, Verifier
from trialkit.values.record import Record

VerifierMode = Literal["separate", "shared"]

_HOST_VARIABLE = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>.*))?\}")
_FALLBACK_NOTE = "tests/Dockerfile needs an engine, so the tests ran in a fresh copy of the task's environment"


class TaskPlan(Record):
    """A task, together with the sandboxes in which it will run."""

    task: Task
    spec: SandboxSpec
    """The agent's sandbox."""
    verifier_specs: tuple[SandboxSpec | None, ...]
    """The verifier's sandbox for each step, or None if the step has no tests or runs them in the agent's sandbox."""
    notes: tuple[str, ...] = ()
    """The ways in which the plan differs from what the task asks for."""
    needs_validation: bool = False
    """Whether the tests run without their own image. Only the reference solution can then show that they work."""


def plan_task(
    task: Task,
    backend: str | None = None,
    *,
    verifier: VerifierMode | None = None,
    options: Mapping[str, Any] | None = None,
) -> TaskPlan:
    """Return the plan for a task, or raise UsageError if it cannot run here.

    `verifier` overrides the task's own verifier mode. `options` has the keys of an eval's `sandbox=` argument, and
    overrides the task's environment.
    """
    overrides = dict(options or {})
    agent_spec = _choose_spec(task, task.environment, backend, overrides)

    uses_fallback = False
    if task.has_solution and verifier != "shared":
        steps = tuple(_replace_unbuildable_verifier(task, step, agent_spec) for step in task.steps)
        uses_fallback = steps != task.steps
        task = replace(task, steps=steps)
    verifier_specs = tuple(_plan_verifier(task, step.verifier, verifier, agent_spec, overrides) for step in task.steps)

    notes = _environment_notes(task.environment, agent_spec)
    if uses_fallback:
        notes.append(_FALLBACK_NOTE)
    return TaskPlan(task, agent_spec, verifier_specs, tuple(notes), needs_validation=uses_fallback)


def resolve_env(task: Task, env: dict[str, str]) -> dict[str, str]:
    """Replace each value that is exactly `${NAME}` or `${NAME:-default}` with the host's environment variable."""
    resolved = dict(env)
    for key, value in env.items():
        reference = _HOST_VARIABLE.fullmatch(value)
        if reference is None:
            continue
        host_value = os.environ.get(reference["name"], reference["default"])
        if host_value is None:
            raise UsageError(f"{task.path}: the task needs the variable {reference['name']}, which is not set")
        resolved[key] = host_value
    return resolved


def _choose_spec(task: Task, environment: Environment, backend: str | None, overrides: dict[str, Any]) -> SandboxSpec:
    from_task = {
        "image": environment.image,
        "workdir": environment.workdir,
        "memory_mb": environment.memory_mb,
        "disk_mb": environment.disk_mb,
        "cpus": environment.cpus,
        "build_timeout": environment.build_timeout,
        "exclude": task.exclude,
    }
    if environment.dockerfile:
        from_task["dockerfile"] = str(environment.dockerfile)
    options = {name: value for name, value in from_task.items() if value} | overrides
    options["env"] = resolve_env(task, environment.env) | overrides.get("env", {})

    needs_engine = environment.compose_file is not None or bool(_other_users(task))
    spec = choose_sandbox(options, backend, task.folder, prefer_engine=needs_engine)
    _check_capabilities(task, environment, spec)
    if spec.capabilities.runs_images:
        # Only a container has a private network. Other backends would expose the host's, including its loopback, so
        # there a task cannot turn the network on by itself.
        spec = spec.with_options(network=overrides.get("network", environment.network))
        if spec.options.image and spec.options.dockerfile:
            # A prebuilt image takes priority.
            fallback_dockerfile = str(task.folder / spec.options.dockerfile)
            spec = replace(spec.with_options(dockerfile=None), fallback_dockerfile=fallback_dockerfile)
        if task.kind == "harbor" and (environment.context or environment.image):
            spec = replace(spec, uses_image_defaults=True)
        if environment.compose_file:
            spec = replace(spec, compose_file=str(environment.compose_file))
    return spec


def _other_users(task: Task) -> list[str]:
    """Return the users other than root who run the task's agent, its tests or its hooks."""
    users = [step.user for step in task.steps]
    for step in task.steps:
        if step.verifier:
            users.append(step.verifier.user)
            users += [hook.user for hook in step.verifier.collect]
    return [user for user in users if user is not None and user not in ("root", "0")]


def _check_capabilities(task: Task, environment: Environment, spec: SandboxSpec) -> None:
    fix = f"is not supported on {spec.backend}: it needs Docker or Podman"
    if environment.compose_file and not spec.capabilities.runs_compose:
        raise UsageError(f"{environment.compose_file} {fix}")
    if environment.compose_file:
        reason = cast(ComposeBackend, load_backend(spec.backend)).compose_unavailable_reason()
        if reason:
            raise UsageError(f"{environment.compose_file} cannot be started: {reason}")
    users = _other_users(task)
    if users and not spec.capabilities.switches_users:
        raise UsageError(f'{task.folder / "task.toml"}: user = "{users[0]}" {fix}')


def _replace_unbuildable_verifier(task: Task, step: Step, spec: SandboxSpec) -> Step:
    """If the backend cannot build the step's tests/Dockerfile, run its tests in the task's environment instead.

    Harbor's task template gives the tests an image that needs an engine, whether or not they use what it installs.
    """
    verifier = step.verifier
    if verifier is None or not verifier.tests_in_image:
        return step
    if verifier.environment is None or verifier.environment.context is None:
        return step
    tests_dir = Path(verifier.environment.context.path)
    if _can_build(spec, tests_dir / "Dockerfile") or not (tests_dir / "test.sh").is_file():
        return step
    environment = replace(verifier.environment, context=task.environment.context, image=task.environment.image)
    return replace(step, verifier=replace(verifier, environment=environment, tests_in_image=False))


def _can_build(spec: SandboxSpec, dockerfile: Path) -> bool:
    try:
        load_backend(spec.backend).check_dockerfile(dockerfile)
    except UsageError:
        return False
    return True


def _plan_verifier(
    task: Task, verifier: Verifier | None, mode: VerifierMode | None, agent_spec: SandboxSpec, overrides: dict[str, Any]
) -> SandboxSpec | None:
    """Check that a step's tests can run, and return their sandbox if it is separate from the agent's."""
    if verifier is None:
        return None
    separate = verifier.separate if mode is None else mode == "separate"
    _check_other_services(task, verifier, separate)
    spec = agent_spec
    if separate and verifier.environment:
        try:
            spec = _choose_spec(task, verifier.environment, agent_spec.backend, overrides)
        except UsageError as error:
            raise UsageError(f"{error}. A shared verifier runs the tests without this environment") from None

    if verifier.command is None and not agent_spec.capabilities.isolated:
        raise UsageError(
            f"{task.path}: test.sh needs /tests and /logs, which a plain folder cannot give. "
            "Use another --sandbox, or a project file with a `verify` command"
        )
    resolve_env(task, verifier.env)  # This reports a missing variable now, and not after the agent has worked.
    if not separate:
        return None
    return spec.with_options(files=None)


def _check_other_services(task: Task, verifier: Verifier, separate: bool) -> None:
    if not verifier.other_services:
        return
    problem = f'{task.folder / "task.toml"}: the verifier uses the service "{verifier.other_services[0]}"'
    if task.environment.compose_file is None:
        raise UsageError(f"{problem}, but there is no environment/{COMPOSE_FILE_NAME} to define it")
    if separate != verifier.separate:
        raise UsageError(f"{problem}, so its mode cannot be changed. Leave out --verifier")


def _environment_notes(environment: Environment, spec: SandboxSpec) -> list[str]:
    notes = []
    for value in environment.env.values():
        reference = _HOST_VARIABLE.fullmatch(value)
        if reference and reference["name"] in os.environ:
            notes.append(f"the agent is given the host's {reference['name']}")
    if environment.network and not spec.options.network:
        notes.append("the task allows the network, and it ran without")
    if environment.cpus and not spec.capabilities.runs_images:
        notes.append(f"cpus = {environment.cpus:g} is not enforced")
    return notes
