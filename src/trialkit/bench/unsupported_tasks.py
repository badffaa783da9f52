"""Find every task of a benchmark that cannot run on this machine, so that the user hears of them all at once."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from trialkit.errors import OutsideError, UsageError, quote_names
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.startup import open_sandbox
from trialkit.tasks.attempt import require_usable_workdir
from trialkit.tasks.files import read_source_folder
from trialkit.tasks.git_history import describe_later_commits, find_repositories, has_repository
from trialkit.tasks.plan import TaskPlan
from trialkit.values.text import pluralize

_CONCURRENT_BUILDS = 4


def report_unsupported(reasons: dict[str, str], runnable_count: int, *, skip: bool) -> None:
    """Raise UsageError with the reason for each task, unless they are to be skipped and another task can run."""
    if not reasons or (skip and runnable_count):
        return
    distinct_reasons = set(reasons.values())
    if not runnable_count and len(distinct_reasons) == 1:
        raise UsageError(distinct_reasons.pop())  # There is one task, or the fault is not theirs, as with no sandbox.

    total = pluralize(len(reasons) + runnable_count, "task")
    lines = [f"{len(reasons):,} of {total} cannot run here:"]
    for task_id, reason in sorted(reasons.items()):
        lines.append(f"  {task_id}: " + reason.replace("\n", "\n    "))
    if runnable_count:
        lines.append(f"To run the other {pluralize(runnable_count, 'task')}, pass --skip-broken.")
    raise UsageError("\n".join(lines))


def find_failed_builds(plans: Sequence[TaskPlan]) -> dict[str, str]:
    """Build each Dockerfile that is applied to the host's system, and return the errors by task id.

    Only a build shows whether a step works without its base image. The process's trials reuse the builds.
    """
    failures = {}
    queue = iter([plan for plan in plans if _list_specs_to_build(plan)])

    async def build_from_queue() -> None:
        for plan in queue:
            try:
                await _build(plan)
            except OutsideError as error:
                if error.source == "task":  # A fault of the sandbox may be temporary, so the trials try again.
                    failures[plan.task.id] = str(error)

    async def build_all() -> None:
        await asyncio.gather(*(build_from_queue() for _ in range(_CONCURRENT_BUILDS)))

    asyncio.run(build_all())
    return failures


def list_caveats(plans: Sequence[TaskPlan], skipped: dict[str, str]) -> list[str]:
    """Return a dry run's warnings: of skipped tasks, and of those that may not run as their authors meant."""
    caveats = [f"{task_id} would be skipped, so the run would fail: {reason}" for task_id, reason in skipped.items()]
    without_image = []
    for plan in plans:
        options = plan.spec.options
        if (options.image or options.dockerfile) and not plan.spec.capabilities.runs_images:
            without_image.append(plan.task.id)
        context = plan.task.environment.context
        if context and has_repository(context):
            repositories = find_repositories(read_source_folder(context), Path(context.path).name)
            for warning in describe_later_commits(plan.task, repositories):
                caveats.append(f"unless the Dockerfile leaves them out, {warning}")
    if without_image:
        caveats.append(
            f"{quote_names(without_image, 5)} would run on the host's system, without the programs of a base image. "
            "To check that the tests work there, run with --agent oracle"
        )
    return caveats


def _list_specs_to_build(plan: TaskPlan) -> list[SandboxSpec]:
    specs = [spec for spec in (plan.spec, *plan.verifier_specs) if spec]
    return [spec for spec in specs if spec.options.dockerfile and not spec.capabilities.runs_images]


async def _build(plan: TaskPlan) -> None:
    for spec in _list_specs_to_build(plan):
        async with await open_sandbox(spec, plan.task.folder, {}) as sandbox:
            if spec is plan.spec:
                require_usable_workdir(sandbox)
