"""Names the files that changed in a task, from the digests that saved benchmarks hold."""

from contextlib import suppress
from pathlib import Path

from trialkit.bench.saved import read_benchmark
from trialkit.bench.spec import TaskEntry
from trialkit.errors import UsageError
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.inputs import HashMismatch, describe_changed_inputs, digest_inputs
from trialkit.tasks.task import Task


def find_tasks_naming_changes(targets: list[str], workspace: str | None, store: Path) -> list[Task]:
    """Do `find_tasks`. If an `expected_hash` does not match, compare with the task that last had that hash."""
    try:
        return find_tasks(targets, workspace)
    except HashMismatch as mismatch:
        expected_inputs = _find_recorded_inputs(mismatch.expected, store)
        raise HashMismatch(mismatch.task, mismatch.expected, expected_inputs) from None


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
