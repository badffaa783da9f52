"""Carries a search through its stages: find a candidate, write it to a file, and test it on the held-out cases."""

from statistics import fmean

from msgspec.structs import replace

from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError
from trialkit.optimization.journal import Journal, Search, list_searches
from trialkit.optimization.proof import judge_candidate, run_held_out
from trialkit.optimization.result import DevelopmentFigures, OptimizationResult, format_diff
from trialkit.optimization.scoring import Progress, TextScorer
from trialkit.optimization.search import find_best_text
from trialkit.optimization.stopping import SearchStopped, charge_budget, raise_if_stopped, without_run_advice
from trialkit.optimization.target import Target
from trialkit.records.usage import Spend
from trialkit.runs.budget import spending_so_far
from trialkit.runs.project import Project
from trialkit.store.database import Store
from trialkit.values.text import pluralize


class SearchSession:
    """One search in progress, whether it is new or resumed."""

    def __init__(
        self, project: Project, store: Store, search: Search, target: Target, journal: Journal, progress: Progress
    ) -> None:
        self._project = project
        self._store = store
        self._search = search
        self._target = target
        self._journal = journal
        self._progress = progress
        self._result = OptimizationResult(
            id=search.id, eval=target.eval.name, axis=target.axis, original=target.original
        )

    def run(self) -> OptimizationResult:
        """Return the result. If the search stopped early, that has as much as was known by then."""
        try:
            candidate = self._find_candidate()
            if candidate is not None:
                self._write_candidate(candidate)
                self._test_candidate(candidate)
        except SearchStopped as stopped:
            self._update(status="incomplete", reasons=[str(stopped)])
        except KeyboardInterrupt:
            self._update(status="interrupted")
        except UsageError as error:
            raise without_run_advice(error) from None
        self._update(rounds=len(self._journal.proposals), spend=self._add_up_spend())
        return self._result

    def _update(self, **fields: object) -> None:
        self._result = replace(self._result, **fields)

    def _find_candidate(self) -> str | None:
        """Return the best text, or None if that is the original. The held-out cases are then left unused."""
        target = self._target
        scorer = TextScorer(self._project, self._store, target, self._journal, self._progress)
        best = find_best_text(self._project, self._search.request, target, scorer, self._journal, self._progress)

        cases = target.development_cases
        original_rate = fmean(result.pass_rate for result in scorer.score(target.original, cases))
        best_rate = fmean(result.pass_rate for result in scorer.score(best, cases))
        self._update(development=DevelopmentFigures(len(cases), original_rate, best_rate))
        if best != target.original:
            return best
        reason = "no proposed text beat the original on the development cases"
        if not self._journal.proposals:
            reason = "the original has a perfect score on the development cases. Add cases that it gets wrong."
        self._update(status="failed", reasons=[reason])
        return None

    def _write_candidate(self, candidate: str) -> None:
        diff = format_diff(self._target.axis, self._target.original, candidate)
        text_file = self._journal.folder / "candidate.txt"
        diff_file = self._journal.folder / "candidate.diff"
        write_atomically(text_file, candidate.encode())
        write_atomically(diff_file, diff.encode())
        self._update(text=candidate, diff=diff, text_file=str(text_file), diff_file=str(diff_file))

    def _test_candidate(self, candidate: str) -> None:
        run_id = self._search.held_out_run
        self._update(run=run_id, warnings=self._warn_of_earlier_tests())
        spent_before = self._journal.spent_usd
        project = charge_budget(self._project, spent_before)
        run = run_held_out(project, self._store, self._target, candidate, run_id, self._progress)
        raise_if_stopped(run, self._project.settings.budget, spent_before + spending_so_far(self._store, run).usd)
        proof = judge_candidate(self._store, run)
        self._update(status=proof.status, reasons=proof.reasons, comparison=proof.comparison)

    def _warn_of_earlier_tests(self) -> list[str]:
        """Each test on the same held-out cases is another chance for luck to pass as a gain."""
        count = 0
        for other in list_searches(self._project.config.store):
            run = self._store.runs.find(other.held_out_run) if other.id != self._search.id else None
            if run and run.project == self._project.name and run.evals[0].name == self._target.eval.name:
                count += 1
        if not count:
            return []
        return [
            f"these held-out cases have already tested {pluralize(count, 'other candidate')}. The p-value does not "
            "allow for that, so confirm a narrow gain on new cases."
        ]

    def _add_up_spend(self) -> Spend:
        spend = self._journal.spend
        for _, summary in self._store.trials.iter_summaries(self._search.held_out_run):
            spend = sum(summary.spend.values(), spend)
        return spend
