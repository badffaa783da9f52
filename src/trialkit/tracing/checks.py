"""`tk.check`, `tk.require`, `tk.metric` and `tk.skip`."""

import math
import sys
from numbers import Real
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Literal

from trialkit.core.errors import Skip, Unmet
from trialkit.core.outputs import Check, Metric
from trialkit.core.scores import Score
from trialkit.core.values import plain
from trialkit.tracing.running import JOURNALS, STEP, open_step


def check(condition: object, name: str = "", *, reason: str = "") -> bool:
    """Fail the running trial unless `condition` holds, and go on. A Score gives its reason. Returns whether it held."""
    return _note(condition, name, reason)


def require(condition: object, name: str = "", *, reason: str = "") -> None:
    """As `check`, but a failure also ends the trial."""
    if not _note(condition, name, reason) and open_step():
        raise Unmet(name)


def _note(condition: object, name: object, reason: str) -> bool:
    if step := open_step():
        _refuse_always_true(condition, name)
    passed = bool(condition)
    if not (step or passed) and (ended := STEP.get()):
        step = ended.heir
    if step:
        caller = sys._getframe(2)
        where = plain(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}")
        reason = reason or (condition.reason if isinstance(condition, Score) else "")
        step.checks.append(Check(plain(str(name)) or where, passed, plain(str(reason)), where))
        for journal in JOURNALS.get():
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
    step = open_step()
    if step is None or value is None:
        return
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f'metric "{name}" is {value!r}: give a finite number, or None where there is none')
    if better not in ("lower", "higher", None):
        raise ValueError(f'metric "{name}" has better={better!r}: give "lower" or "higher"')
    step.running.metrics[plain(str(name))] = Metric(float(value), plain(str(unit)), better)
    for journal in JOURNALS.get():
        journal.append(("metric", plain(str(name)), float(value), {"unit": plain(str(unit)), "better": better}))


def skip(why: str = "") -> Skip:
    """Leave something out on purpose. In an eval or a fixture it ends the trial; a scorer returns it as its score."""
    step, skipping = open_step(), Skip(why)
    if step and not step.scoring:
        raise skipping
    if step:
        step.skips.append(skipping)
    return skipping
