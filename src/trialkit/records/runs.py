"""A run, and what it ran."""

from typing import Annotated, Any, Literal

from trialkit.records.cases import Variant
from trialkit.records.flags import flag
from trialkit.values.record import Record


class Selection(Record, kw_only=True):
    """Which evals, cases and variants to run."""

    paths: list[str] = []
    keyword: Annotated[str | None, flag("What", 'Evals by name or suite: "math and not slow".', "-k")] = None
    tag: Annotated[str | None, flag("What", 'Evals and cases by tag: "smoke and not slow".')] = None
    case: Annotated[list[str], flag("What", "Only the case with this id. Repeatable.")] = []
    input: Annotated[str | None, flag("What", "One case as JSON, in place of the evals' own.")] = None
    failed: Annotated[str | None, flag("What", "Only what failed or errored in a run (the last).")] = None
    limit: Annotated[int | None, flag("What", "Only each eval's first N cases.")] = None
    sample: Annotated[int | None, flag("What", "Only N of each eval's cases, drawn at random.")] = None
    seed: Annotated[int, flag("What", "The seed of random draws.")] = 0
    set: Annotated[dict[str, Any], flag("What", "AXIS=V1,V2: the values of an axis or a parameter. Repeatable.")] = {}
    matrix: Annotated[str | None, flag("What", "A named matrix from the config.")] = None

    def __post_init__(self) -> None:
        for name, count in (("limit", self.limit), ("sample", self.sample)):
            if count is not None and count < 1:
                raise ValueError(f"{name} is a number of cases, at least 1, not {count}")


class ScorerInfo(Record):
    name: str
    digest: str = ""
    required: bool = True
    pass_at: float = 0.5
    doc: str = ""
    manual: Literal["pass", "stars"] | None = None
    """How a person gives this score, if code does not."""


class EvalInfo(Record):
    """An eval as a run planned it: enough to summarise and show the run without the user's code."""

    name: str
    dataset: str
    """The key of the cases that were selected, in the store."""
    cases: int
    variants: list[Variant]
    repeats: int = 1
    file: str = ""
    """Relative to the project's root, or empty for an eval that has no file."""
    digest: str = ""
    """Of the function's source."""
    cases_digest: str = ""
    """Of all its cases, selected or not."""
    case_files: dict[str, str] = {}
    """A digest of the file or folder that the cases came from, by its path from the project's root."""
    values: dict[str, str] = {}
    """A digest of what each `axis=label` stood for."""
    doc: str = ""
    tags: list[str] = []
    suite: str = ""
    timeout: float = 0
    cluster: str | None = None
    fail_under: dict[str, float] = {}
    """Only what was set. With nothing set, the pass rate must be 1."""
    scorers: list[ScorerInfo] = []
    aggregates: list[str] = []
    grading: list[Variant] = []
    sandbox: str = ""
    conditions: dict[str, Any] = {}
    """Flags that can change a result and are not settings, such as a benchmark's limits."""
    uneven: int | None = None
    """The number of trials, in an import where some cases have fewer than `repeats`, or none in some variant."""

    @property
    def trials(self) -> int:
        return self.uneven or self.cases * len(self.variants) * self.repeats


class GitState(Record):
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    changes: dict[str, str] = {}
    """A digest of each tracked file that differs from the commit, by its path in the repository."""


class BaselineSpec(Record):
    """What a run is compared with, and how. It is enough to carry the comparison on."""

    ref: str
    options: dict[str, Any] = {}
    """The gate's."""
    confirm: bool = True
    until_decided: bool = False
    commit: str | None = None
    """The merge base, where `ref` is git's."""
    run: str = ""
    """The run that holds base's trials."""
    datasets: dict[str, str] = {}
    """Each eval's dataset as it was planned, before `until_decided` shuffled it."""


class Run(Record):
    id: str
    started: float
    evals: list[EvalInfo]
    state: Literal["running", "finished", "interrupted"] = "running"
    finished: float | None = None
    stopped: str = ""
    """Why it ended before its last trial, other than by an interrupt."""
    project: str = ""
    labels: dict[str, str] = {}
    temporary: bool = False
    git: GitState | None = None
    settings: dict[str, Any] = {}
    """Those that differ from the defaults, less `env`."""
    selection: Selection = Selection()
    sources: dict[str, str] = {}
    """A digest of each of the project's Python files that loading the evals imported."""
    rescored: str | None = None
    """The run whose outputs this one graded."""
    base: BaselineSpec | None = None
    base_of: str | None = None
    """The run that this one is the base's side of. It is not in the history."""
    stopped_early: bool = False
    """It holds only the cases that `--until-decided` needed, so it is no baseline."""
    broken: dict[str, str] = {}
    """Files that did not load and were passed over, with the reason."""
    warnings: list[str] = []
    faults: list[str] = []
    """Failures that no trial counts, such as a shared fixture's in its clean-up. They bar a pass."""
    version: str = ""
    imported: str = ""
    """The other tool's format that it was made from. Its cases' content is unknown, so has no digest."""
    unselected: list[str] | None = None
    """The names of the evals that were found and not run. None where the run does not know them."""
    shares_budget_with: list[str] = []
    """The runs of the other projects that the same command ran. One budget covers them all."""

    @property
    def trials(self) -> int:
        return sum(info.trials for info in self.evals)
