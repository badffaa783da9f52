"""Names the files that changed in a task, from the digests that saved benchmarks hold."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from trialkit.bench.saved import read_benchmark
from trialkit.bench.spec import Benchmark, TaskEntry
from trialkit.errors import UsageError, quote_names
from trialkit.records.cases import Case
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.inputs import HashMismatch, describe_changed_inputs, digest_inputs
from trialkit.tasks.task import Task

_MAX_TASKS_DESCRIBED = 5


def find_tasks_naming_changes(targets: list[str], workspace: str | None, store: Path) -> list[Task]:
    """Do `find_tasks`. If an `expected_hash` does not match, compare with the task that last had that hash."""
    try:
        return find_tasks(targets, workspace)
    except HashMismatch as mismatch:
        raise name_changes(mismatch, store) from None


def name_changes(error: UsageError, store: Path) -> UsageError:
    """Return the error of reading a task, with the names of the changed files if it is about an `expected_hash`."""
    if not isinstance(error, HashMismatch):
        return error
    return HashMismatch(error.task, error.expected, _find_recorded_inputs(error.expected, store))


def explain_stale_rewards(benchmark: Benchmark, load_task: Callable[[str], Task], cases: Iterable[Case]) -> list[str]:
    """Return warnings about the tasks that are no longer those whose tests gave a run's stored rewards."""
    changes = []
    unreadable = []
    for case in cases:
        try:
            task = load_task(case.id)
        except UsageError:
            unreadable.append(case.id)
            continue
        if task.digest != case.fields["digest"]:
            changes.append(describe_task_change(task, benchmark.tasks[case.id], case.fields["digest"]))

    warnings = changes[:_MAX_TASKS_DESCRIBED]
    if len(changes) > len(warnings):
        warnings.append(f"{len(changes):,} tasks have changed in all")
    if changes:
        warnings.append(
            "These are the rewards that the old tests gave. To run today's tests on the workspaces that "
            "--keep-sandboxes kept, use `trialkit rescore --verify`"
        )
    if unreadable:
        warnings.append(f"{quote_names(unreadable, 5)} can no longer be read, so the tests may have changed")
    return warnings


def _find_recorded_inputs(task_digest: str, store: Path) -> dict[str, str] | None:
    for file in store.glob("benchmarks/*.benchmark.json"):
        with suppress(UsageError):  # A damaged file must not hide the mismatch.
            for entry in read_benchmark(file).tasks.values():
                if entry.digest == task_digest:
                    return entry.inputs
    return None


def describe_task_change(task: Task, entry: TaskEntry, planned_digest: str) -> str:
    """Say that a task no longer has the digest that its run was planned with, and name the files if they are known."""
    message = f"{task.id} has changed since the run began"
    if entry.digest != planned_digest:
        return message
    return f"{message}: {describe_changed_inputs(entry.inputs, digest_inputs(task))}"
