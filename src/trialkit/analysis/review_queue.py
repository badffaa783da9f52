"""A reviewer's queue: a run's trials in the random review order, with what there is to grade on each."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from trialkit.analysis.manual_grades import find_scale, find_scorer, get_own_review, get_reviews
from trialkit.analysis.queries import FoundTrial, TrialFilter, matches
from trialkit.analysis.sampling import get_gradable_scores, iter_review_order
from trialkit.records.reviews import Review, has_graded, is_disputed, list_votes
from trialkit.records.runs import EvalInfo, Run, ScorerInfo
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.store.database import Store
from trialkit.store.grade_queries import find_reviewed_grades, read_grades

Progress = Literal["all", "todo", "graded", "ungraded", "disputed", "noted"]
"""Selects trials by their reviews. `todo` and `graded` are about one reviewer, and `ungraded` is about everybody."""
PROGRESS_CHOICES: tuple[Progress, ...] = get_args(Progress)


class Criterion(NamedTuple):
    """One score of one trial, as one reviewer sees it."""

    target: Grade
    """The computed grade or, for a manual score, the manual one."""
    scorer: ScorerInfo
    scale: int | None
    """The highest rating, if it is given in stars."""
    reviews: tuple[Review, ...]
    own: Review
    is_graded: bool
    """Whether this reviewer has graded it."""
    is_expected: bool
    """Whether the queue waits for this grade before it moves on."""

    @property
    def is_due(self) -> bool:
        return self.is_expected and not self.is_graded

    @property
    def is_disputed(self) -> bool:
        return is_disputed(self.reviews)


def list_criteria(info: EvalInfo, result: GradedTrial, reviewer: str, score: str = "") -> list[Criterion]:
    """Return a trial's scores, or only `score`. Those that need a person's or a judge's opinion come first."""
    targets = [grade for grade in get_gradable_scores(info, result).values() if score in ("", grade.measure)]
    targets.sort(key=lambda grade: grade.source == "code")
    only_code = all(grade.source == "code" for grade in targets)
    criteria = []
    for target in targets:
        scorer = find_scorer(info, target)
        reviews = get_reviews(result, target.measure)
        criterion = Criterion(
            target=target,
            scorer=scorer,
            scale=find_scale(scorer, target),
            reviews=reviews,
            own=get_own_review(result, target.measure, reviewer),
            is_graded=has_graded(reviewer, reviews),
            is_expected=only_code or target.source != "code",
        )
        criteria.append(criterion)
    return criteria


class QueueItem(NamedTuple):
    """A trial, its position in the review order of the whole run, and its criteria."""

    position: int
    trial: FoundTrial
    criteria: list[Criterion]

    def has_progress(self, progress: Progress) -> bool:
        criteria = self.criteria
        if progress == "todo":
            return any(criterion.is_due for criterion in criteria)
        if progress == "graded":
            return any(criterion.is_graded for criterion in criteria)
        if progress == "ungraded":
            return not any(list_votes(criterion.reviews) for criterion in criteria)
        if progress == "disputed":
            return any(criterion.is_disputed for criterion in criteria)
        if progress == "noted":
            return any(review.note for criterion in criteria for review in criterion.reviews)
        return True


class ReviewQueue(NamedTuple):
    """The trials that match a filter and have `score` or, if that is empty, any score."""

    store: Store
    run: Run
    reviewer: str
    score: str
    trial_filter: TrialFilter

    def iter_items(self, progress: Progress, start: int = 0) -> Iterator[QueueItem]:
        """Yield the items from position `start` onward. Positions do not depend on the filters."""
        reviewed_ids = None
        if progress in ("graded", "disputed", "noted"):  # Only a reviewed trial can match, so the rest are not read.
            reviewed_ids = {trial_id for _, trial_id, _ in find_reviewed_grades(self.store.db, self.run.id)}
        for position, trial in enumerate(iter_review_order(self.store, self.run, TrialFilter())):
            if position < start or (reviewed_ids is not None and trial.summary.id not in reviewed_ids):
                continue
            if not self.trial_filter.matches_eval_and_variant(trial.eval, trial.variant):
                continue
            item = QueueItem(position, trial, self._read_criteria(trial.key.eval, trial.summary.id))
            if item.criteria and item.has_progress(progress) and matches(trial, self.trial_filter):
                yield item

    def find_previous(self, position: int | None, progress: Progress) -> int | None:
        """Return the position of the last item before `position` or, if that is None, of the last item of all."""
        previous = None
        if position == 0:
            return None
        for item in self.iter_items(progress):
            if position is not None and item.position >= position:
                break
            previous = item.position
        return previous

    def count_finished(self) -> int:
        """Count the run's trials on which the reviewer has given every grade that is expected."""
        reviewed = {trial_id: key.eval for key, trial_id, _ in find_reviewed_grades(self.store.db, self.run.id)}
        count = 0
        for trial_id, eval_index in reviewed.items():
            criteria = self._read_criteria(eval_index, trial_id)
            if criteria and not any(criterion.is_due for criterion in criteria):
                count += 1
        return count

    def _read_criteria(self, eval_index: int, trial_id: str) -> list[Criterion]:
        info = self.run.evals[eval_index]
        # Criteria depend only on the grades, so the trial's record, which may be large, is not read.
        grades_only = GradedTrial(Trial(trial_id, info.name, case=""), read_grades(self.store.db, trial_id))
        return list_criteria(info, grades_only, self.reviewer, self.score)
