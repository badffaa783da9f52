"""Run a task's tests in a sandbox, and read the rewards that they produce."""

import asyncio
import json
import math
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.sandbox.sandbox import CommandResult, Sandbox
from trialkit.tasks.expected_work import join_tests
from trialkit.tasks.files import read_source_folder
from trialkit.tasks.grading_folders import JSON_REWARD_PATH, TESTS_DIR, TEXT_REWARD_PATH, VERIFIER_LOGS_DIR
from trialkit.tasks.planted_rewards import is_json_reward_planted
from trialkit.tasks.preparation import task_command_error
from trialkit.tasks.results import is_short_of_full
from trialkit.tasks.symptoms import Symptom, find_symptoms
from trialkit.tasks.task import Rewards, Verifier
from trialkit.values.text import truncate

_OUTPUT_FILE_NAME = "test-stdout.txt"
_MAX_SEARCHED_LOG_BYTES = 1_000_000


class VerifierResult(NamedTuple):
    """The rewards that the tests gave, and what they printed."""

    rewards: Rewards
    log: str
    planted: tuple[str, ...] = ()
    """The reward files that were ignored, because the tests did not write them."""


async def run_verifier(
    sandbox: Sandbox, verifier: Verifier, env: dict[str, str], *, tests_in_image: bool
) -> VerifierResult:
    """Run the tests, first copying them in unless the sandbox's image has them. No valid reward is an OutsideError."""
    trees = [await asyncio.to_thread(read_source_folder, source) for source in verifier.tests]
    if not tests_in_image:
        for tree in trees:
            await sandbox.write_tree(tree, TESTS_DIR)

    env = {"TESTS": sandbox.command_path(TESTS_DIR)} | env
    if verifier.command:
        result = await sandbox.run(verifier.command, verifier.timeout, env=env)
        reward = 1.0 if result.exit_code == 0 else 0.0
        return VerifierResult({"reward": reward}, result.output)

    tests_text = await asyncio.to_thread(join_tests, verifier, trees)
    result = await _run_test_script(sandbox, verifier, env, tests_text, tests_in_image=tests_in_image)
    if result.timed_out:
        # A reward that was written before the timeout may be only a placeholder, so it is not read.
        raise task_command_error(f"the verifier did not end within {verifier.timeout:g} s", result)
    try:
        file_name, rewards = await _read_rewards(sandbox)
    except OSError as error:
        raise task_command_error(f"the verifier wrote a reward that cannot be read: {error}", result) from None
    except ValueError as error:
        raise task_command_error(f"the verifier {error}", result) from None

    if file_name == "reward.json" and not is_short_of_full(rewards):
        with suppress(OSError, ValueError):  # Usually there is only one reward file.
            text_rewards = _parse_reward_text(await sandbox.read(TEXT_REWARD_PATH))
            if is_short_of_full(text_rewards) and await is_json_reward_planted(sandbox, tests_text):
                return VerifierResult(text_rewards, result.output, planted=(JSON_REWARD_PATH,))
    return VerifierResult(rewards, result.output)


async def _run_test_script(
    sandbox: Sandbox, verifier: Verifier, env: dict[str, str], tests_text: str, *, tests_in_image: bool
) -> CommandResult:
    command = f"{TESTS_DIR}/test.sh"
    if tests_in_image:
        command = f"chmod +x {command}; {command}"
    if _OUTPUT_FILE_NAME not in tests_text:
        return await sandbox.run(command, verifier.timeout, env=env)

    # Harbor sends the output to this file, and some tests read it to find their own results.
    output_path = f"{VERIFIER_LOGS_DIR}/{_OUTPUT_FILE_NAME}"
    result = await sandbox.run(f"{command} >{output_path} 2>&1", verifier.timeout, env=env)
    printed = await sandbox.run(f"cat {output_path}")
    return replace(result, output=result.output + printed.output)


async def collect_symptoms(sandbox: Sandbox, log: str) -> tuple[Symptom, ...]:
    """Return the signs that the tests could not run, from what they printed and from the log files that they wrote."""
    texts = [log]
    bytes_left = _MAX_SEARCHED_LOG_BYTES
    with suppress(OSError):  # The reward does not depend on these files.
        snapshot = await sandbox.snapshot(VERIFIER_LOGS_DIR)
        for entry in snapshot.tree.values():
            if entry.kind == "file" and entry.size <= bytes_left:
                texts.append(entry.data.decode(errors="replace"))
                bytes_left -= entry.size
    return tuple(find_symptoms("\n".join(texts)))


async def _read_rewards(sandbox: Sandbox) -> tuple[str, Rewards]:
    """Return the reward file's name and rewards. A ValueError's message continues the words "the verifier"."""
    for file_name, parse, expected in (
        ("reward.json", _parse_reward_json, "a flat object of finite numbers"),
        ("reward.txt", _parse_reward_text, "a finite number"),
    ):
        try:
            text = await sandbox.read(f"{VERIFIER_LOGS_DIR}/{file_name}")
        except FileNotFoundError:
            continue
        try:
            return file_name, parse(text)
        except (ValueError, OverflowError, RecursionError):
            raise ValueError(f"wrote {truncate(text, 80)!r} to {file_name}, which is not {expected}") from None
    raise ValueError(f"wrote neither {VERIFIER_LOGS_DIR}/reward.txt nor reward.json")


def _parse_reward_json(text: str) -> Rewards:
    data = json.loads(text)
    if not isinstance(data, dict) or not data:
        raise ValueError("expected an object with at least one reward")
    return {name: _finite_number(value) for name, value in data.items()}


def _parse_reward_text(text: str) -> Rewards:
    return {"reward": _finite_number(float(text))}


def _finite_number(value: object) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError("expected a finite number")
    return float(value)
