"""Every setting, declared once. Flags, environment variables and config keys all come from these fields."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, field

from trialkit.config.durations import DURATION_PATTERN
from trialkit.config.matrix import Matrix
from trialkit.config.model_aliases import ModelAlias
from trialkit.config.output_options import OutputOptions
from trialkit.config.sandbox_backends import SANDBOX_BACKENDS
from trialkit.records.flags import flag
from trialkit.records.outputs import MAX_ATTACHED_BYTES
from trialkit.values.record import Record

# The choices of `--sandbox` come from the registry, which a type checker cannot evaluate.
if TYPE_CHECKING:
    SandboxName = str
else:
    SandboxName = Literal[("auto", *SANDBOX_BACKENDS)]


_CacheSize = Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^(?i:\d+(\.\d+)? ?[KMG]B)$")]
_MAX_ATTACHMENT_MB = 1000  # A bundle cannot hold a larger file.
# A count, a fraction below 1, or a percentage.
_MAX_ERRORS_PATTERN = r"\d+|0?\.\d+|0\.0|(100|\d\d?(\.\d+)?)%"


class ReporterEntry(Record, forbid_unknown_fields=True):
    """A reporter in the config file, with the options to pass to it."""

    use: str
    """`FILE.py:NAME` or `MODULE:NAME`."""
    options: dict[str, Any] = {}


class Settings(Record, kw_only=True, forbid_unknown_fields=True):
    """The settings of a run.

    A field annotated with `flag(group, help, *names)` is also a command-line flag and a `TRIALKIT_*` variable. The
    others can be set only in the config file.
    """

    repeats: Annotated[int, flag("What", "Trials of each case and variant.", ge=1)] = 1
    max_cells: Annotated[int, flag("What", "Refuse to start more variants than this, in all.", ge=1)] = 100
    skip_broken: Annotated[bool, flag("What", "Skip files and projects that do not load. The run still fails.")] = False

    concurrency: Annotated[int, flag("How", "Trials in flight at once.", "--concurrency", "-j", ge=1, le=10_000)] = 16
    workers: Annotated[int, flag("How", "Run trials in this many processes, which can be killed.", ge=0, le=256)] = 0
    ray: Annotated[
        str | bool, flag("How", "Run trials on a Ray cluster: HOST:PORT, ray://HOST:PORT, local or off.")
    ] = False
    timeout: Annotated[float, flag("How", "Seconds for the function, and for each scorer. 0 is no limit.", ge=0)] = 600
    retries: Annotated[int, flag("How", "More tries of a step that met an outside error.", ge=0, le=100)] = 1
    budget: Annotated[float | None, flag("How", "US dollars after which no model call starts.")] = None
    cache: Annotated[Literal["use", "refresh", "off", "only"], flag("How", "Record and replay calls.")] = "off"
    capture: Annotated[bool, flag("How", "Trace the HTTP calls that the app makes by itself.")] = True
    http_bodies: Annotated[bool, flag("How", "Keep the bodies of the app's other HTTP calls in their spans.")] = True
    sandbox: Annotated[SandboxName | None, flag("How", "Where commands are run.")] = None
    keep_sandboxes: Annotated[Literal["none", "failed", "all"], flag("How", "Keep workspaces with the run.")] = "none"
    pdb: Annotated[bool, flag("How", "Run one trial at a time, and debug the exceptions that it raises.")] = False
    labels: Annotated[dict[str, str], flag("How", "K=V, kept with the run. Repeatable.", "--label")] = {}
    temporary: Annotated[bool, flag("How", "Keep this run out of history.")] = False

    fail_under: Annotated[
        float | dict[str, float] | None, flag("Gate", "The least pass rate (1.0), or MEASURE=VALUE. Repeatable.")
    ] = None
    max_errors: Annotated[str | int | float, flag("Gate", "The most errors in a run that passes: 3, or 2%.")] = "2%"

    reporters: Annotated[
        list[str | ReporterEntry], flag("Output", "FILE.py:NAME, called with each event. Repeatable.", "--reporter")
    ] = []
    repeat_view: Annotated[
        Literal["mean", "worst", "median"], flag("Output", "Which repeat of each case the table shows.")
    ] = "mean"

    include: list[str] = field(default_factory=lambda: ["*_eval.py"])
    exclude: list[str] = []
    env: dict[str, str] = {}
    env_files: list[str] = field(default_factory=lambda: [".env"])
    matrix: dict[str, Any] = {}
    matrices: dict[str, Matrix] = {}
    grading: dict[str, Any] = {}
    outputs: dict[str, OutputOptions] = {}
    models: dict[str, ModelAlias] = {}
    executor: str | None = None
    ray_files: list[str] = []
    """Globs of git-ignored files to send to Ray's nodes anyway. A glob that starts with `!` excludes files."""
    mount_agent: str | None = None
    """The default of `bench --mount-agent`."""
    base_setup: str | None = None
    baseline_max_age: Annotated[float, Meta(ge=0)] | Annotated[str, Meta(pattern=DURATION_PATTERN)] = 7
    """Days, or a number with a unit."""
    cache_dir: str | None = None
    cache_caps: dict[str, _CacheSize] = {}
    cache_ignore: list[str] = []
    """Regular expressions whose matches are left out of a model call's cache key."""
    max_attachment_mb: float = MAX_ATTACHED_BYTES / 10**6
    """The total size of the files that one trial may attach."""
    share_to: str | None = None
    share_headers: dict[str, str] = {}

    given: frozenset[str] = frozenset()
    """The names of the settings that came from a flag or the environment. Those override an eval's own options."""

    def __post_init__(self) -> None:
        if not re.fullmatch(_MAX_ERRORS_PATTERN, str(self.max_errors)):
            raise ValueError(f"max_errors is a count such as 3 or a share such as 2%, not {self.max_errors}")
        if self.budget is not None and (self.budget < 0 or math.isnan(self.budget)):
            raise ValueError(f"budget is a number of US dollars, not {self.budget}")
        if not 0 < self.max_attachment_mb <= _MAX_ATTACHMENT_MB:
            raise ValueError(
                f"max_attachment_mb is above 0 and up to {_MAX_ATTACHMENT_MB}, not {self.max_attachment_mb:g}"
            )
        if not 0 < self.max_attachment_mb <= _MAX_ATTACHMENT_MB:
            raise ValueError(
                f"max_attachment_mb is above 0 and up to {_MAX_ATTACHMENT_MB}, not {self.max_attachment_mb:g}"
            )
        parse_thresholds(self.fail_under)  # Raises ValueError if one is invalid.
        for pattern in self.cache_ignore:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"cache_ignore has '{pattern}', which is not a regular expression: {error}") from None

    @property
    def cluster(self) -> str:
        """The address of the Ray cluster, "auto" to use any that is running, or "" if Ray is off."""
        switch = str(self.ray).lower()
        if switch in ("", "off", "false", "0"):
            return ""
        if switch in ("on", "true", "1"):
            return "auto"
        return str(self.ray)

    def for_eval(self, name: str, eval_value: Any) -> Any:
        """Return a setting's value for one eval. The precedence is: flag, environment, the eval's option, config."""
        if eval_value is None or name in self.given:
            return getattr(self, name)
        return eval_value

    def errors_allowed(self, trials: int) -> float:
        """Return how many of this many trials may error in a run that passes."""
        limit = str(self.max_errors)
        if limit.isdigit():
            return int(limit)
        fraction = float(limit.removesuffix("%"))
        if limit.endswith("%"):
            fraction /= 100
        # Without rounding, 29% of 100 trials would be 28.999999999999996.
        return round(trials * fraction, 9)


def parse_thresholds(fail_under: float | dict[str, float] | None) -> dict[str, float]:
    """Validate `fail_under`, and return the minimum of each measure. A single number applies to the pass rate."""
    if fail_under is None:
        return {}
    thresholds = fail_under if isinstance(fail_under, dict) else {"pass_rate": fail_under}
    for measure, minimum in thresholds.items():
        if not _is_number(minimum):
            raise ValueError(f"fail_under needs a number for {measure}, not {minimum!r}")
        if measure == "pass_rate" and not 0 <= minimum <= 1:
            raise ValueError(f"fail_under is a share from 0 to 1, such as 0.8, not {minimum:g}")
    return dict(thresholds)


def _is_number(value: object) -> bool:
    if isinstance(value, float):
        return not math.isnan(value)
    return isinstance(value, int) and not isinstance(value, bool)
