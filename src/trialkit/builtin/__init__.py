"""The standard benchmarks, which run as `builtin:NAME`. Their eval files are in `evals/`.

Users copy those files into their own projects, so the names that the files import from here are public.
"""

from trialkit.builtin.data import load_data
from trialkit.builtin.instructions import follows_instruction
from trialkit.builtin.replies import require_complete

__all__ = ["follows_instruction", "load_data", "require_complete"]
