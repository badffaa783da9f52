"""`tk.check`, `tk.require`, `tk.metric` and `tk.skip`: what an eval can state about its own trial."""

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
    return _record_check(condition, name, reason)


def require(condition: object, name: str = "", *, reason: str = "") -> None:
    """As `check`, but a failure also ends the trial."""
    if not _record_check(condition, name, reason) and current_step():
        raise Unmet(name)


def _record_check(condition: object, name: object, reason: str) -> bool:
    """Record a check and return whether it passed. Only `check` and `require` may call this, and only directly."""
    step = current_step()
    if step:
        _reject_always_true(condition, name)
    passed = bool(condition)

    if step is None and not passed:
        # A thread that has outlived its trial cannot fail that trial any more, but its failure must not be lost.
        closed_step = CURRENT_STEP.get()
        if closed_step:
            step = closed_step.successor
    if step is None:
        return passed

    caller = sys._getframe(2)  # The user's code, which called `check` or `require`.
    where = to_jsonable(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}")
    if not reason and isinstance(condition, Score):
        reason = condition.reason
    recorded = Check(to_jsonable(str(name)) or where, passed, to_jsonable(str(reason or "")), where)
    step.checks.append(recorded)
    for effect_log in EFFECT_LOGS.get():
        effect_log.append(("check", "", recorded, {}))
    return passed


def _reject_always_true(condition: object, name: object) -> None:
    """Raise TypeError for the common mistakes that would make a check pass whatever the app did."""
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
    name = to_jsonable(str(name))
    unit = to_jsonable(str(unit))
    step.trial_state.metrics[name] = Metric(float(value), unit, better)
    for effect_log in EFFECT_LOGS.get():
        effect_log.append(("metric", name, float(value), {"unit": unit, "better": better}))


def skip(why: str = "") -> Skip:
    """Leave something out on purpose. In an eval or a fixture it ends the trial; a scorer returns it as its score."""
    step = current_step()
    skipped = Skip(why)
    if step is None:
        return skipped
    if not step.scoring:
        raise skipped
    step.skips.append(skipped)  # The runner checks that the scorer goes on to return it.
    return skipped
