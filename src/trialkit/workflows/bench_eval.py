"""Earlier releases saved a benchmark as a Python file that calls this module's `define`, so it must stay."""

import sys
from pathlib import Path

from trialkit.bench.loader import build_eval
from trialkit.bench.saved import decode_benchmark
from trialkit.evals.definition import MODULE_EVALS, Eval


def define(stored: str) -> Eval:
    """Build the eval from a benchmark's JSON, and add it to the calling module's evals, as `@tk.eval` would."""
    module_globals = sys._getframe(1).f_globals
    eval = build_eval(decode_benchmark(stored), Path(module_globals["__file__"]).resolve())
    module_globals.setdefault(MODULE_EVALS, []).append(eval)
    return eval
