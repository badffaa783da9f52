"""The user's side of a conversation: turns, checks between them, and perhaps a model that carries on."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialkit.agents.calling import Lane
from trialkit.agents.users import SimulatedUser
from trialkit.core.errors import Skip, Unmet, UsageError, listing
from trialkit.core.outputs import Check
from trialkit.core.scores import PASS_AT, Grade, Score
from trialkit.core.transcripts import Transcript
from trialkit.core.values import plain
from trialkit.evals.grading import grades_from
from trialkit.evals.tracebacks import failure_of
from trialkit.tracing.running import JOURNALS, PURPOSE

_GIVEN = ("reply", "turn", "transcript")


@dataclass(frozen=True)
class Checkpoint:
    function: Callable[..., Any]
    name: str
    where: str
    asks: tuple[str, ...]
    stop: bool
    pass_at: float

    async def run(self, transcript: Transcript, lane: Lane) -> tuple[list[Check], bool]:
        """The checks that are still to be noted, and whether the conversation goes on."""
        given = {"reply": transcript.reply, "turn": transcript.turns[-1], "transcript": transcript}
        name = self.name or f"after turn {len(transcript.turns)}"
        journal: list[Any] = []
        # What a check calls is the grader's, and must not be taken for the agent's doing.
        journals, purpose = JOURNALS.set((*JOURNALS.get(), journal)), PURPOSE.set("judge")
        try:
            value = await lane.call(self.function, **{key: given[key] for key in self.asks})
        except AssertionError as error:
            value = Score(False, failure_of(error, "system").message)
        except Unmet:
            return [], False
        finally:
            JOURNALS.reset(journals)
            PURPOSE.reset(purpose)
        own = [check for what, _, check, _ in journal if what == "check"]
        grades = grades_from(Skip() if own and value is None else value, Grade(name), self.pass_at)
        checks = [Check(g.name, g.passed, g.reason, self.where) for g in grades if g.passed is not None]
        return checks, not self.stop or all(check.passed for check in (*own, *checks))


def checkpoint(check: Callable[..., Any], name: str = "", *, stop: bool = True, pass_at: float = PASS_AT) -> Checkpoint:
    """A check between turns whose failure also ends the conversation, unless `stop` is false. Scorers still run.

    `check` asks by name for `reply`, `turn` or `transcript`, and returns what a scorer does.
    """
    if not callable(check):
        raise UsageError(f"a check is a function, as in `lambda reply: ...`, not {check!r:.80}")
    code = getattr(check, "__code__", None)
    where = f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else ""
    name = plain(name or getattr(check, "__name__", "").replace("<lambda>", ""))
    parameters = inspect.signature(check).parameters
    if unknown := [key for key, each in parameters.items() if key not in _GIVEN and each.default is each.empty]:
        raise UsageError(f"{where or name}: a check asks for {listing(unknown)}; it can have {listing(_GIVEN)}")
    return Checkpoint(check, name, where, tuple(key for key in parameters if key in _GIVEN), stop, pass_at)


Step = str | Checkpoint | SimulatedUser


def read_script(user: Any) -> list[Step]:
    several = isinstance(user, Iterable) and not isinstance(user, str | bytes | Mapping | set | frozenset)
    steps = [_step(each, number) for number, each in enumerate(user if several else [user], 1)]
    speakers = [step for step in steps if not isinstance(step, Checkpoint)]
    if not steps or isinstance(steps[0], Checkpoint):
        raise UsageError("user= must begin with something to say: text, or a tk.simulated_user")
    if any(isinstance(speaker, SimulatedUser) for speaker in speakers[:-1]):
        raise UsageError("a simulated user ends the conversation, so only checks may follow it in user=")
    return steps


def _step(given: Any, number: int) -> Step:
    if isinstance(given, Checkpoint | SimulatedUser):
        return given
    if callable(given):
        return checkpoint(given, stop=False)
    if isinstance(given, Mapping) and given.get("role") == "user":
        given = given.get("content")
    if isinstance(given, str) or type(given) in (int, float):  # YAML reads a turn such as 1042 as a number.
        return str(plain(given))
    raise UsageError(f"step {number} of user= is {given!r:.80}; give text, a check, or a tk.simulated_user")
