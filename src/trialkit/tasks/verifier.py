"""Run a task's tests in a sandbox, and read the rewards that they produce."""

import json
import math
from contextlib import suppress
from typing import NamedTuple

from trialkit.sandbox.sandbox import Sandbox
from trialkit.tasks.preparation import task_command_error, upload_folders
from trialkit.tasks.symptoms import Symptom, find_symptoms
from trialkit.tasks.task import Rewards, Verifier
from trialkit.values.text import truncate

TESTS_DIR = "/tests"
VERIFIER_LOGS_DIR = "/logs/verifier"
_MAX_SEARCHED_LOG_BYTES = 1_000_000


class VerifierResult(NamedTuple):
    """The rewards that the tests gave, and what they printed."""

    rewards: Rewards
    log: str


async def run_verifier(
    sandbox: Sandbox, verifier: Verifier, env: dict[str, str], *, tests_in_image: bool
) -> VerifierResult:
    """Run the tests, first copying them in unless the sandbox's image has them. No valid reward is an OutsideError."""
    # These folders are emptied first, because the agent may have planted a reward or tests there.
    if tests_in_image:
        await sandbox.remove(VERIFIER_LOGS_DIR)
    else:
        await sandbox.remove(VERIFIER_LOGS_DIR, TESTS_DIR)
    await sandbox.write_tree({}, VERIFIER_LOGS_DIR)
    if not tests_in_image:
        await upload_folders(sandbox, verifier.tests, TESTS_DIR)

    env = {"TESTS": sandbox.command_path(TESTS_DIR)} | env
    if verifier.command:
        result = await sandbox.run(verifier.command, verifier.timeout, env=env)
        reward = 1.0 if result.exit_code == 0 else 0.0
        return VerifierResult({"reward": reward}, result.output)

    command = f"{TESTS_DIR}/test.sh"
    if tests_in_image:
        command = f"chmod +x {command}; {command}"
    result = await sandbox.run(command, verifier.timeout, env=env)
    if result.timed_out:
        # A reward that was written before the timeout may be only a placeholder, so it is not read.
        raise task_command_error(f"the verifier did not end within {verifier.timeout:g} s", result)
    try:
        rewards = await _read_rewards(sandbox)
    except OSError as error:
        raise task_command_error(f"the verifier wrote a reward that cannot be read: {error}", result) from None
    except ValueError as error:
        raise task_command_error(f"the verifier {error}", result) from None
    return VerifierResult(rewards, result.output)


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


async def _read_rewards(sandbox: Sandbox) -> Rewards:
    """Read the reward file. The message of a ValueError continues the words "the verifier"."""
    for file_name, parse, expected in (
        ("reward.json", _parse_reward_json, "a flat object of finite numbers"),
        ("reward.txt", _parse_reward_text, "a finite number"),
    ):
        try:
            text = await sandbox.read(f"{VERIFIER_LOGS_DIR}/{file_name}")
        except FileNotFoundError:
            continue
        try:
            return parse(text)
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
