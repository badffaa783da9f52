"""The result of an attempt at a task, and how the rewards of its steps are combined."""

from trialkit.tasks.symptoms import Symptom
from trialkit.tasks.task import Rewards, Step, Task
from trialkit.values.record import Record


class StepResult(Record):
    """The result of one step of an attempt."""

    name: str = ""
    rewards: Rewards | None = None
    """None if the step has no tests."""
    timed_out: bool = False
    """Whether the agent ran out of time. Its unfinished work is graded all the same."""
    tampered: tuple[str, ...] = ()
    """The protected files that were restored, and the planted rewards and links to the tests that were removed."""
    log: str = ""
    """What the verifier printed."""
    symptoms: tuple[Symptom, ...] = ()
    """The signs that the tests could not run. They are looked for only if reward was lost."""

    @property
    def lost_reward(self) -> bool:
        return is_short_of_full(self.rewards)


class AttemptResult(Record):
    """The result of one attempt at a task."""

    rewards: Rewards | None
    """None if the task has no tests."""
    steps: tuple[StepResult, ...]
    """The results of the steps that ran."""
    complete: bool = True
    """False if a step did not reach its `min_reward`."""
    diff: str = ""
    """What the agent changed in the workspace."""
    sandbox: str = ""
    """A description of the agent's sandbox."""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """Reasons to distrust the reward, such as a way for the agent to find the answer."""

    @property
    def reward(self) -> float | None:
        """The reward that is named "reward" or, if there is none, the mean of all the rewards."""
        if not self.rewards:
            return None
        if "reward" in self.rewards:
            return self.rewards["reward"]
        return sum(self.rewards.values()) / len(self.rewards)

    @property
    def tampered(self) -> list[str]:
        """The paths that the agent tampered with in any step."""
        paths: set[str] = set()
        for step in self.steps:
            paths.update(step.tampered)
        return sorted(paths)

    def reaches(self, pass_at: float) -> bool:
        """Return whether the attempt is complete, and its reward is at least `pass_at`."""
        return self.complete and (self.reward or 0) >= pass_at


def is_short_of_full(rewards: Rewards | None) -> bool:
    """Whether the reward that is named "reward" or, if there is none, any reward is less than 1."""
    if not rewards:
        return False
    return rewards.get("reward", min(rewards.values())) < 1


def meets_min_reward(step: Step, result: StepResult) -> bool:
    """Return whether every reward in the step's `min_reward` was reached. A missing reward has not been reached."""
    rewards = result.rewards or {}
    return all(rewards.get(name, -1e308) >= minimum for name, minimum in step.min_reward.items())


def combine_rewards(task: Task, results: list[StepResult]) -> Rewards | None:
    """Return the task's rewards, given the results of the steps that ran.

    As in Harbor, steps that did not run are left out of the mean, and a reward that a step lacks counts as 0.
    """
    graded = [result.rewards for result in results if result.rewards]
    if task.final_reward or not graded:
        return results[-1].rewards

    values_by_name: dict[str, list[float]] = {}
    for rewards in graded:
        for name, value in rewards.items():
            values_by_name.setdefault(name, []).append(value)
    return {name: sum(values) / len(graded) for name, values in values_by_name.items()}
