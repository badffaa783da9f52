"""The description of a run: what was selected, the plan for each eval, and the state of the project."""

from typing import Annotated, Any, Literal

from msgspec import field

from trialkit.records.cases import Part, Variant
from trialkit.records.flags import flag
from trialkit.records.repositories import Repository
from trialkit.records.stars import DEFAULT_SCALE
from trialkit.values.record import Record


class Selection(Record, kw_only=True):
    """Which evals, cases and variants to run."""

    paths: list[str] = []
    keyword: Annotated[str | None, flag("What", 'Evals by name or suite: "math and not slow".', "-k")] = None
    suite: Annotated[list[str], flag("What", "Only the evals of the suite with exactly this name. Repeatable.")] = []
    tag: Annotated[str | None, flag("What", 'Evals and cases by tag: "smoke and not slow".')] = None
    case: Annotated[list[str], flag("What", "Only the case with this id. Repeatable.")] = []
    input: Annotated[str | None, flag("What", "One case as JSON, in place of the evals' own.")] = None
    failed: Annotated[str | None, flag("What", "Only what failed or errored in a run (the last).")] = None
    limit: Annotated[int | None, flag("What", "Only each eval's first N cases.")] = None
    sample: Annotated[int | None, flag("What", "Only N of each eval's cases, drawn at random.")] = None
    seed: Annotated[int, flag("What", "The seed of random draws.")] = 0
    set: Annotated[dict[str, Any], flag("What", "AXIS=V1,V2: the values of an axis or a parameter. Repeatable.")] = {}
    matrix: Annotated[str | None, flag("What", "A named matrix from the config.")] = None
    part: Annotated[Part | None, flag("What", "Only this part of the cases of evals that have holdout=.")] = None
    texts: dict[str, dict[str, str]] = {}
    """Set by `optimize`: for an axis, the labelled texts that take the place of its own values."""

    def __post_init__(self) -> None:
        for name, count in (("limit", self.limit), ("sample", self.sample)):
            if count is not None and count < 1:
                raise ValueError(f"{name} is a number of cases, at least 1, not {count}")


class ScorerInfo(Record):
    """What a run records about one of an eval's scorers."""

    name: str
    digest: str = ""
    """A hash of the scorer's code and options, which shows whether two runs were scored alike."""
    required: bool = True
    """Whether a trial needs this score in order to pass."""
    pass_at: float = 0.5
    """The lowest value that counts as a pass."""
    doc: str = ""
    """The scorer's docstring."""
    manual: Literal["pass", "stars"] | None = None
    """For a score that a person gives, whether it is a pass or a fail, or a number of stars. Otherwise None."""
    scale: int = DEFAULT_SCALE
    """The highest number of stars that a person can give."""


class EvalInfo(Record):
    """An eval as a run planned it: enough to summarise and show the run without the user's code."""

    name: str
    dataset: str
    """The key under which the selected cases are stored."""
    cases: int
    """The number of cases that were selected."""
    variants: list[Variant]
    repeats: int = 1
    file: str = ""
    """Relative to the project's root, or empty for an eval that has no file."""
    digest: str = ""
    """A hash of the source of the eval's function."""
    cases_digest: str = ""
    """A hash of all the eval's cases, whether or not they were selected."""
    case_files: dict[str, str] = {}
    """A digest of the file or folder that the cases came from, by its path from the project's root."""
    values: dict[str, str] = {}
    """For each `axis=label` of the matrix, a digest of the value behind the label."""
    doc: str = ""
    """The docstring of the eval's function."""
    tags: list[str] = []
    suite: str = ""
    timeout: float = 0
    """The time limit of a trial, in seconds."""
    cluster: str | None = None
    """The case field that groups related cases. Confidence intervals treat each group as one sample."""
    fail_under: dict[str, float] = {}
    """The minimum that the user set for each measure. If there are none, the pass rate must be 1."""
    scorers: list[ScorerInfo] = []
    aggregates: list[str] = []
    """The names of the eval's aggregate functions."""
    grading: list[Variant] = []
    """The variants of the grading matrix."""
    sandbox: str = ""
    """The sandbox that its trials run in, if any."""
    conditions: dict[str, Any] = {}
    """Flags that can change a result and are not settings, such as a benchmark's limits."""
    uneven_trial_count: int | None = field(default=None, name="uneven")
    """Set only for an imported eval in which some cases have fewer than `repeats` trials: its number of trials."""
    holdout: float | None = None
    """The share of the cases that is held out. `analysis/holdout.py` says which they are."""
    version: str = ""
    """What the eval's author calls this version of it."""
    slice: str | None = None
    """The case field for each of whose values the summary gives the pass rate."""

    @property
    def trials(self) -> int:
        """The number of trials that the eval has in this run."""
        if self.uneven_trial_count:
            return self.uneven_trial_count
        return self.cases * len(self.variants) * self.repeats


class GitState(Record):
    """The state of the project's git repository when a run started."""

    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    """Whether there were uncommitted changes."""
    changes: dict[str, str] = {}
    """A digest of each tracked file that differs from the commit, by its path in the repository."""
    ignored_files: list[str] = []
    """The first few files and folders that git ignores and the app may have read. A clean checkout lacks them."""
    untracked_files: list[str] = []
    """The first few files that git neither tracks nor ignores. Any of them makes the state dirty."""


class BaselineSpec(Record):
    """What a `--base` run is compared with, and how. It holds enough to resume the comparison."""

    ref: str
    """The value of `--base`."""
    options: dict[str, Any] = {}
    """The fields of `GateOptions`."""
    confirm: bool = True
    """Whether regressed cases are run again, to tell real regressions from flaky cases."""
    until_decided: bool = False
    """Whether to stop as soon as the verdict is clear."""
    commit: str | None = None
    """If `ref` is a git reference, its merge base with the current commit."""
    run: str = ""
    """The id of the run that holds the base's trials."""
    datasets: dict[str, str] = {}
    """Each eval's dataset as it was planned, before `until_decided` shuffled it."""


class CommandPart(Record):
    """One project's run in a command that runs several. It is enough to start that run, if the command never did."""

    run: str
    """The run's id."""
    project: str
    paths: list[str] = []
    shares_budget_with: list[str] = []


class Run(Record):
    """One execution of a set of evals. Its trials are stored separately."""

    id: str
    started: float
    """This and `finished` are in seconds since the epoch."""
    evals: list[EvalInfo]
    state: Literal["running", "finished", "interrupted"] = "running"
    finished: float | None = None
    stopped: str = ""
    """Why it ended before its last trial, other than by an interrupt."""
    project: str = ""
    """The name of the project, if the config has several."""
    labels: dict[str, str] = {}
    temporary: bool = False
    """A temporary run is left out of the history, and is deleted later."""
    git: GitState | None = None
    settings: dict[str, Any] = {}
    """The settings that differ from the defaults, except for `env`."""
    selection: Selection = Selection()
    sources: dict[str, str] = {}
    """A digest of each of the project's Python files that loading the evals imported."""
    rescored: str | None = None
    """If this run is a rescore, the id of the run whose outputs it scored."""
    base: BaselineSpec | None = None
    base_of: str | None = None
    """If this run is the base of a `--base` run, the id of that run. A base is left out of the history."""
    stopped_early: bool = False
    """Whether `--until-decided` ended it before all its cases ran. Such a run cannot be a baseline."""
    load_errors: dict[str, str] = field(default_factory=dict, name="broken")
    """The eval files that failed to load, each with its error. If a whole project did, its name, and no `evals`."""
    warnings: list[str] = []
    errors_outside_trials: list[str] = field(default_factory=list, name="faults")
    """Errors that belong to no trial, such as in a shared fixture's clean-up. With any, the run cannot pass."""
    version: str = ""
    """The version of trialkit that made the run."""
    imported: str = ""
    """For a run imported from another tool, the name of the format. Its cases have no digests."""
    unselected: list[str] | None = None
    """The names of the evals that were found and not run. None where the run does not know them."""
    shares_budget_with: list[str] = []
    """The runs of the other projects that the same command ran. One budget covers them all."""
    command: list[CommandPart] = []
    """If the command ran several projects, all of their runs, including this one."""
    folder: str = ""
    """For a folder with its own config, its path from the root of the store's project. The run's paths start there."""
    repository: Repository | None = None
    """Where the run came from. It is set when the run is exported or shared, and is None in its own project."""
    resumed: float | None = None
    """When the run was last resumed, in seconds since the epoch."""
    seconds_before_resume: float = 0.0
    """How long it had been running by then."""

    @property
    def duration(self) -> float | None:
        """How many seconds it ran for, without the time that it waited to be resumed. None if it has not ended."""
        last_start = self.resumed or self.started
        if self.finished is None or (self.resumed and self.finished < self.resumed):
            return None
        return self.seconds_before_resume + self.finished - last_start

    @property
    def trials(self) -> int:
        """The number of trials that the run planned."""
        return sum(info.trials for info in self.evals)
