"""A conversation's script, which is the `user=` argument of `tk.converse`: messages, checks and a simulated user."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.agents.invoker import Invoker
from trialkit.agents.users import SimulatedUser
from trialkit.errors import Skip, Unmet, UsageError, quote_names
from trialkit.evals.grading import convert_to_grades
from trialkit.evals.tracebacks import build_failure
from trialkit.records.outputs import Check
from trialkit.records.scores import PASS_AT, Grade, Score
from trialkit.records.transcripts import Transcript
from trialkit.tracing.state import CURRENT_PURPOSE, EFFECT_LOGS
from trialkit.values.jsonable import to_jsonable
from trialkit.values.signatures import read_signature

_CHECK_PARAMETERS = ("reply", "turn", "transcript")


class CheckpointResult(NamedTuple):
    """The result of running a checkpoint."""

    checks: list[Check]
    """The checks that the caller must record. Those made with `tk.check` have already recorded themselves."""
    should_continue: bool


@dataclass(frozen=True)
class Checkpoint:
    """A check that runs between two turns of a conversation. Create one with `tk.checkpoint`."""

    function: Callable[..., Any]
    name: str
    where: str
    """The file and line at which the function is defined."""
    asks: tuple[str, ...]
    """The names of the arguments that the function takes."""
    stop: bool
    """Whether a failure ends the conversation."""
    pass_at: float

    def name_after(self, transcript: Transcript) -> str:
        return self.name or f"after turn {len(transcript.turns)}"

    async def run(self, transcript: Transcript, invoker: Invoker) -> CheckpointResult:
        available = {"reply": transcript.reply, "turn": transcript.turns[-1], "transcript": transcript}
        arguments = {name: available[name] for name in self.asks}
        # The journal receives every `tk.check` that the function makes.
        journal: list[Any] = []
        journals_token = EFFECT_LOGS.set((*EFFECT_LOGS.get(), journal))
        # Calls that the function makes are part of grading, and must not be attributed to the agent.
        purpose_token = CURRENT_PURPOSE.set("judge")
        try:
            value = await invoker.call(self.function, **arguments)
        except AssertionError as error:
            value = Score(False, build_failure(error, "system").message)
        except Unmet:  # A `tk.require` failed, and has already recorded that.
            return CheckpointResult([], should_continue=False)
        finally:
            EFFECT_LOGS.reset(journals_token)
            CURRENT_PURPOSE.reset(purpose_token)

        inline_checks = [check for kind, _, check, _ in journal if kind == "check"]
        if value is None and inline_checks:
            value = Skip()  # A function that calls `tk.check` need not return a score as well.
        name = self.name_after(transcript)
        checks = []
        for grade in convert_to_grades(value, Grade(name), self.pass_at):
            if grade.passed is not None:
                checks.append(Check(grade.name, grade.passed, grade.reason, self.where))
        all_passed = all(check.passed for check in inline_checks + checks)
        return CheckpointResult(checks, should_continue=all_passed or not self.stop)


ScriptStep = str | Checkpoint | SimulatedUser


def checkpoint(check: Callable[..., Any], name: str = "", *, stop: bool = True, pass_at: float = PASS_AT) -> Checkpoint:
    """A check between turns whose failure also ends the conversation, unless `stop` is false. Scorers still run.

    `check` asks by name for `reply`, `turn` or `transcript`, and returns what a scorer does.
    """
    if not callable(check):
        raise UsageError(f"a check is a function, as in `lambda reply: ...`, not {check!r:.80}")
    code = getattr(check, "__code__", None)
    where = f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else ""
    function_name = getattr(check, "__name__", "").replace("<lambda>", "")
    name = to_jsonable(name or function_name)

    known = []
    unknown = []
    for parameter in read_signature(check).parameters.values():
        if parameter.name in _CHECK_PARAMETERS:
            known.append(parameter.name)
        elif parameter.default is parameter.empty:
            unknown.append(parameter.name)
    if unknown:
        available = quote_names(_CHECK_PARAMETERS)
        raise UsageError(f"{where or name}: a check asks for {quote_names(unknown)}; it can have {available}")
    return Checkpoint(check, name, where, tuple(known), stop, pass_at)


def parse_script(user: Any) -> list[ScriptStep]:
    """Turn the `user=` argument, which is one step or an ordered collection of them, into a validated list."""
    is_sequence = isinstance(user, Iterable) and not isinstance(user, str | bytes | Mapping | set | frozenset)
    items = user if is_sequence else [user]
    script = [_parse_step(item, number) for number, item in enumerate(items, 1)]
    if not script or isinstance(script[0], Checkpoint):
        raise UsageError("user= must begin with something to say: text, or a tk.simulated_user")
    speaking_steps = [step for step in script if not isinstance(step, Checkpoint)]
    if any(isinstance(step, SimulatedUser) for step in speaking_steps[:-1]):
        raise UsageError("a simulated user ends the conversation, so only checks may follow it in user=")
    return script


def _parse_step(item: Any, number: int) -> ScriptStep:
    if isinstance(item, Checkpoint | SimulatedUser):
        return item
    if callable(item):
        return checkpoint(item, stop=False)
    if isinstance(item, Mapping) and item.get("role") == "user":
        item = item.get("content")
    if isinstance(item, str) or type(item) in (int, float):  # YAML reads a message such as 1042 as a number.
        return str(to_jsonable(item))
    raise UsageError(f"step {number} of user= is {item!r:.80}; give text, a check, or a tk.simulated_user")
