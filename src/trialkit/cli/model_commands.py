"""What the commands that call a model outside a run have in common: their flags, progress and line of spending."""

import sys
from time import monotonic
from typing import Annotated, Self

from cyclopts import Parameter
from rich.live import Live
from rich.text import Text

from trialkit.cli.flags import GROUPS, switch
from trialkit.cli.terminal import console, text
from trialkit.records.usage import Spend
from trialkit.views.run_summary import describe_spend

MODEL_SETTINGS = ("budget", "cache", "concurrency")
"""The settings that such a command takes as flags: `@flags_of(Settings, only=MODEL_SETTINGS)`."""

ModelFlag = Annotated[
    str | None, Parameter(group=GROUPS["How"], help="The model to call: PROVIDER/MODEL, or an alias from the config.")
]
JsonFlag = Annotated[bool, switch("Output", "Print the result as JSON.")]

_LOG_INTERVAL_SECONDS = 15
_BAR_WIDTH = 12


class StageProgress:
    """Shows how far a command's current stage is, on stderr: as a live bar on a terminal, or else as a few lines."""

    def __init__(self) -> None:
        self._console = console(sys.stderr)
        self._live_view: Live | None = None
        if sys.stderr.isatty() and not self._console.is_dumb_terminal:
            self._live_view = Live(console=self._console, transient=True, redirect_stdout=False)
        self._logged_stage = ""
        self._logged_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live_view:
            self._live_view.stop()

    def __call__(self, stage: str, done: int, total: int) -> None:
        """Report that `done` of the `total` items of a stage, such as "Reading failures", are finished."""
        line = text(f"{stage}  {done:,}/{total:,}")
        if self._live_view:
            filled = min(_BAR_WIDTH, _BAR_WIDTH * done // max(total, 1))
            bar = Text.assemble(("━" * filled, "cyan"), ("─" * (_BAR_WIDTH - filled), "dim"))
            self._live_view.update(Text.assemble(bar, "  ", line))
            self._live_view.start()
        elif stage != self._logged_stage or done == total or monotonic() - self._logged_at >= _LOG_INTERVAL_SECONDS:
            self._console.print(line)
            self._logged_stage = stage
            self._logged_at = monotonic()


def spend_line(model: str, spend: Spend) -> Text:
    """Return a line such as `openai/gpt-5-mini: 3 calls, 120 tokens in, 40 out, cost $0.0012`."""
    return text(f"{model}: {describe_spend(spend)}", "dim")
