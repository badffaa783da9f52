"""Prepare /tests and /logs/verifier for the tests: without what the agent planted, and with what the task put there."""

import asyncio

from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import FileTree
from trialkit.tasks.expected_work import mentions, read_texts
from trialkit.tasks.task import Task

TESTS_DIR = "/tests"
VERIFIER_LOGS_DIR = "/logs/verifier"
JSON_REWARD_PATH = f"{VERIFIER_LOGS_DIR}/reward.json"
TEXT_REWARD_PATH = f"{VERIFIER_LOGS_DIR}/reward.txt"
REWARD_PATHS = (JSON_REWARD_PATH, TEXT_REWARD_PATH)


async def read_image_tests(sandbox: Sandbox) -> FileTree:
    """Return what the image has in /tests. Call this before the agent or its work can change it."""
    snapshot = await sandbox.snapshot(TESTS_DIR)
    return snapshot.tree


async def reset_tests_folder(sandbox: Sandbox, image_tests: FileTree) -> None:
    await sandbox.remove(TESTS_DIR)
    if image_tests:
        await sandbox.write_tree(image_tests, TESTS_DIR)


async def empty_logs_folder(sandbox: Sandbox) -> None:
    await sandbox.remove(VERIFIER_LOGS_DIR)
    await sandbox.write_tree({}, VERIFIER_LOGS_DIR)


async def list_logs_folder(sandbox: Sandbox) -> list[str]:
    """Return the paths of the files and folders that are directly in /logs/verifier."""
    snapshot = await sandbox.snapshot(VERIFIER_LOGS_DIR)
    paths = (*snapshot.tree, *snapshot.left_out)
    return sorted({f"{VERIFIER_LOGS_DIR}/{path.partition('/')[0]}" for path in paths})


async def select_inputs_of_tests(task: Task, log_paths: list[str]) -> list[str]:
    """Return the paths in /logs/verifier that the instruction or the environment names, such as a service's log.

    Any other file there may be a planted report, which the tests would read if they failed to write their own.
    """
    candidates = [path for path in log_paths if path not in REWARD_PATHS]
    if not candidates:
        return []
    texts = [step.instruction for step in task.steps]
    if task.environment.context:
        environment_files = await asyncio.to_thread(read_texts, task.environment.context)
        texts += environment_files.values()
    task_text = "\n".join(texts)
    return [path for path in candidates if mentions(task_text, path.rpartition("/")[2])]
