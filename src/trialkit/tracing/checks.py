"""`tk.check`, `tk.require`, `tk.metric` and `tk.skip`."""

import math
import sys
from numbers import Real
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Literal

from trialkit.errors import Skip, Unmet
from trialkit.records.outputs import Check, Metric
from trialkit.records.scores import Score
from trialkit.tracing.state import CURRENT_STEP, EFFECT_LOGS, current_step
from trialkit.values.jsonable import to_jsonable


def check(condition: object, name: str = "", *, reason: str = "") -> bool:
    """Fail the running trial unless `condition` holds, and go on. A Score gives its reason. Returns whether it held."""
    return _note(condition, name, reason)


def require(condition: object, name: str = "", *, reason: str = "") -> None:
    """As `check`, but a failure also ends the trial."""
    if not _note(condition, name, reason) and current_step():
        raise Unmet(name)


def _note(condition: object, name: object, reason: str) -> bool:
    if step := current_step():
        _refuse_always_true(condition, name)
    passed = bool(condition)
    if not (step or passed) and (ended := CURRENT_STEP.get()):
        step = ended.heir
    if step:
        caller = sys._getframe(2)
        where = to_jsonable(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}")
        reason = reason or (condition.reason if isinstance(condition, Score) else "")
        step.checks.append(Check(to_jsonable(str(name)) or where, passed, to_jsonable(str(reason)), where))
        for journal in EFFECT_LOGS.get():
            journal.append(("check", "", step.checks[-1], {}))
    return passed


def _refuse_always_true(condition: object, name: object) -> None:
    if hasattr(condition, "__await__"):
        raise TypeError("the condition of this check was never awaited: add `await`, or `tk.wait(...)` in sync code")
    if isinstance(condition, GeneratorType | FunctionType | MethodType | BuiltinFunctionType):
        fix = "put it in all(...) or any(...)" if isinstance(condition, GeneratorType) else "call it"
        raise TypeError(f"the condition of this check is a {type(condition).__name__}, which is always true: {fix}")
    if isinstance(condition, str) and not isinstance(name, str):
        raise TypeError('a check takes its condition first, and then its name: tk.check(len(text) < 80, "is short")')


def metric(name: str, value: float | None, *, unit: str = "", better: Literal["lower", "higher"] | None = None) -> None:
    """Note a quantity of the running trial that is not a grade. None is a missing value, which is not 0."""
    step = current_step()
    if step is None or value is None:
        return
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f'metric "{name}" is {value!r}: give a finite number, or None where there is none')
    if better not in ("lower", "higher", None):
        raise ValueError(f'metric "{name}" has better={better!r}: give "lower" or "higher"')
    step.running.metrics[to_jsonable(str(name))] = Metric(float(value), to_jsonable(str(unit)), better)
    for journal in EFFECT_LOGS.get():
        journal.append(
            ("metric", to_jsonable(str(name)), float(value), {"unit": to_jsonable(str(unit)), "better": better})
        )


def skip(why: str = "") -> Skip:
    """Leave something out on purpose. In an eval or a fixture it ends the trial; a scorer returns it as its score."""
    step, skipping = current_step(), Skip(why)
    if step and not step.scoring:
        raise skipping
    if step:
        step.skips.append(skipping)
    return skipping
