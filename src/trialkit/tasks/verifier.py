"""Runs a task's tests, and reads the reward."""

import asyncio
import json
import math
import re
from contextlib import suppress

from trialkit.core.errors import OutsideError
from trialkit.core.text import clip, clip_middle
from trialkit.sandbox.session import Ran, Sandbox
from trialkit.tasks.inputs import content
from trialkit.tasks.task import Source, Verifier

Rewards = dict[str, float]
_LOGS = "/logs/verifier"
_NOT_INSTALLED = re.compile(r"bash: line \d+: [\w.+-]+: command not found|\S*/python[\d.]*: No module named pytest")


async def upload(sandbox: Sandbox, sources: tuple[Source, ...], path: str = "") -> None:
    for source in sources:
        await sandbox.put(await asyncio.to_thread(content, source), path)


async def verify(sandbox: Sandbox, verifier: Verifier, env: dict[str, str], bundled: bool) -> tuple[Rewards, str]:
    """The rewards, and what the tests printed. `bundled` says that the sandbox's image holds the tests."""
    await sandbox.remove(_LOGS, *([] if bundled else ["/tests"]))
    await sandbox.put({}, _LOGS)
    await upload(sandbox, () if bundled else verifier.tests, "/tests")
    env = {"TESTS": sandbox.path("/tests")} | env
    if verifier.command:
        ran = await sandbox.run(verifier.command, verifier.timeout, env=env)
        return {"reward": float(ran.exit_code == 0)}, ran.output
    command = "chmod +x /tests/test.sh; /tests/test.sh" if bundled else "/tests/test.sh"
    ran = await sandbox.run(command, verifier.timeout, env=env)
    try:
        if ran.timed_out:  # What it wrote before may be only a placeholder.
            raise ValueError(f"did not end within {verifier.timeout:g} s")
        return await _rewards(sandbox), ran.output
    except (OSError, ValueError) as error:
        problem = f"wrote a reward that cannot be read: {error}" if isinstance(error, OSError) else error
        raise failure(f"the verifier {problem}", ran) from None


def lacks_program(log: str) -> bool:
    """Whether a `verify` command itself, rather than a script that it ran, found its program missing."""
    return bool(_NOT_INSTALLED.fullmatch(log.strip().rpartition("\n")[2]))


def failure(what: str, ran: Ran) -> OutsideError:
    printed = clip_middle(ran.output.strip(), 2000)
    return OutsideError("task", f"{what} (exit code {ran.exit_code}){printed and ':'}\n{printed}".strip())


async def _rewards(sandbox: Sandbox) -> Rewards:
    for name in ("reward.json", "reward.txt"):
        with suppress(FileNotFoundError):
            return parse_rewards(name, await sandbox.read(f"{_LOGS}/{name}"))
    raise ValueError(f"wrote neither {_LOGS}/reward.txt nor reward.json")


def parse_rewards(name: str, text: str) -> Rewards:
    with suppress(ValueError, OverflowError, RecursionError):
        found = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if found and isinstance(found, dict) and all(_is_finite(value) for value in found.values()):
            return {key: float(value) for key, value in found.items()}
    wanted = "a flat object of finite numbers" if name.endswith(".json") else "a finite number"
    raise ValueError(f"wrote {clip(text, 80)!r} to {name}, which is not {wanted}")


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
