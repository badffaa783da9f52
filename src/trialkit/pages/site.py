"""`Site`, through which pages read a store, and `Page`, which is what a page's builder returns."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.analysis.base_choice import ChosenBase, choose_base
from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.stale_runs import StaleRuns
from trialkit.analysis.summary import summarise
from trialkit.errors import UsageError
from trialkit.pages.links import Links
from trialkit.pages.memo import memoize
from trialkit.project.declared_evals import DeclaredEval
from trialkit.project.git import repository_root
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.views.status import display_status

RECENT_RUNS = 50
"""How many runs a page of history, a chart and each catalog page cover."""


class Page(NamedTuple):
    """A page that is ready to render: its template's file name, its title and the template's variables."""

    template: str
    title: str
    context: dict[str, Any]


class Site:
    """A store as the pages see it. A new one is created for each request or export.

    `root` is the project's folder, if there is one. It is used to tell whether a run is stale.
    `editable` allows pages to start runs and change the project.
    `exported_runs`, newest first, limits the site to those runs and makes it a static export that needs no server.
    """

    def __init__(
        self,
        store: Store,
        links: Links,
        *,
        root: Path | None = None,
        editable: bool = False,
        exported_runs: list[Run] | None = None,
    ) -> None:
        self.store = store
        self.links = links
        self.editable = editable
        self.reviewer: str | None = None
        """Who gives the grades. It is None if grades cannot be saved, and empty until a visitor gives their name."""
        self.is_static = exported_runs is not None
        self.name = root.name if root else ""
        self.extra_sections: list[tuple[str, str]] = []
        """More links for the navigation bar, as (path, label) pairs."""
        self.list_declared_evals: Callable[[], list[DeclaredEval]] = list
        """Reads the evals in the project's files. Only the local dashboard has those files."""
        self.exported_trials: dict[str, list[FoundTrial]] = {}
        """In a static export, the trials that are included, by run id."""
        self._exported_runs = exported_runs
        self._root = root
        self._working_tree = StaleRuns(root) if root else None

    def url(self, path: str, **query: object) -> str | None:
        """Return a page's URL, or None if the page is not available. Parameters that are None or "" are left out."""
        parameters = {key: str(value) for key, value in query.items() if value not in (None, "")}
        return self.links.page_url(path, parameters)

    def can_grade(self, run: Run) -> bool:
        return self.reviewer is not None and run.state != "running"

    def history(self) -> Iterator[Run]:
        """Iterate over the site's runs, newest first."""
        if self._exported_runs is not None:
            return iter(self._exported_runs)
        return self.store.runs.history()

    @cached_property
    def recent_runs(self) -> list[Run]:
        return list(islice(self.history(), RECENT_RUNS))

    def recent_evals(self) -> Iterator[tuple[Run, EvalInfo]]:
        """Iterate over every eval of every recent run, newest run first."""
        for run in self.recent_runs:
            for info in run.evals:
                yield run, info

    def get_run(self, reference: str) -> Run:
        """Return the run with an id, an id prefix or a name such as `last`. Raise `UsageError` if there is none."""
        return self.store.runs.get(reference)

    def earlier_runs(self, run: Run, eval_name: str | None = None) -> Iterator[Run]:
        """Iterate over the project's recent runs before `run` that have `eval_name`, or else any of its evals."""
        names = {eval_name} if eval_name else {info.name for info in run.evals}
        for other in self.recent_runs:
            if other.started >= run.started or other.project != run.project:
                continue
            if any(info.name in names for info in other.evals):
                yield other

    @cached_property
    def repository(self) -> Path | None:
        """The git repository that holds the project, or else the store, if there is one."""
        return repository_root(self._root or self.store.root)

    def choose_base(self, run: Run) -> ChosenBase | None:
        """Return the best run to compare `run` with, however old it is."""
        return choose_base(run, self.history(), self.repository)

    def comparison_url(self, run: Run) -> str | None:
        """Return the URL that compares a run with its base. An export has none for a run with no base."""
        if not run.evals:
            return None
        if self.is_static and self.summary(run).comparison is None and self.choose_base(run) is None:
            return None
        return self.url("/compare", head=run.id)

    def summary(self, run: Run) -> RunSummary:
        """Return the run's saved summary. A run that is in progress or was killed has none, so one is computed."""
        saved = self.store.runs.summary(run.id)
        if saved is not None:
            return saved
        return memoize(self.store, "summary", lambda: summarise(self.store, run), [run])

    def variant_results(self, run: Run, eval_name: str) -> list[VariantSummary]:
        """Return the summary of each of an eval's variants, in the order of the eval's variants."""
        return [result for result in self.summary(run).results if result.eval == eval_name]

    def count_trials(self, run: Run, eval_name: str | None = None) -> dict[str, int]:
        """Return the number of trials with each status, in one eval or else in the whole run."""
        results = self.variant_results(run, eval_name) if eval_name else self.summary(run).results
        return {status: sum(result.counts[status] for result in results) for status in TRIAL_STATUSES}

    def status(self, run: Run) -> str:
        """Return "running", or the verdict of a run that has ended."""
        if run.state == "running":
            return "running"
        return display_status(self.summary(run))

    def stale_reasons(self, run: Run) -> list[str]:
        """Return what has changed in the project since the run, without duplicates."""
        if self._working_tree is None or run.imported:
            return []
        return list(self._working_tree.reasons(self.store, run))

    def trial_at(self, run: Run, place: TrialKey, trial_summary: TrialSummary) -> FoundTrial:
        """Return a handle that loads the rest of a stored trial on demand."""
        case = self.store.cases.get_at(run.evals[place.eval].dataset, place.position)
        return FoundTrial(self.store, run, place, case.id, trial_summary)

    def get_trial(self, id_prefix: str) -> FoundTrial:
        """Return the trial whose id starts with `id_prefix`. Raise `UsageError` if there is none."""
        match = self.store.trials.find(id_prefix)
        if match:
            run_id, place, trial_id = match
            trial_summary = self.store.trials.get_summary(trial_id)
            if trial_summary:
                return self.trial_at(self.get_run(run_id), place, trial_summary)
        raise UsageError(f'there is no trial "{id_prefix}". It may not have finished.')
