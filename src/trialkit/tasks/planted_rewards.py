"""Find reward files that the agent wrote itself."""

import asyncio

from trialkit.sandbox.sandbox import Sandbox
from trialkit.tasks.verifier import VERIFIER_LOGS_DIR

REWARD_PATHS = (f"{VERIFIER_LOGS_DIR}/reward.json", f"{VERIFIER_LOGS_DIR}/reward.txt")
_SECONDS_TO_WATCH = 1.5


async def find_planted_rewards(sandbox: Sandbox) -> list[str]:
    """Return the reward files that exist. Call this after the agent has worked, and before the tests run."""
    snapshot = await sandbox.snapshot(VERIFIER_LOGS_DIR, only=lambda name: name.startswith("reward."))
    present = {f"{VERIFIER_LOGS_DIR}/{name}" for name in (*snapshot.tree, *snapshot.over_limit, *snapshot.unreadable)}
    return [path for path in REWARD_PATHS if path in present]


async def is_still_planting(sandbox: Sandbox) -> bool:
    """Whether a process writes a reward file again after it is removed. It would overwrite the tests' reward too."""
    await sandbox.remove(*REWARD_PATHS)
    await asyncio.sleep(_SECONDS_TO_WATCH)
    return bool(await find_planted_rewards(sandbox))
