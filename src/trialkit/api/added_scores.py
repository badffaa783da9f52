"""Add a manual score to a run that has ended, so that reviewers can grade something that the eval did not foresee."""

import re

from trialkit.analysis.summary import load_summary
from trialkit.errors import UsageError
from trialkit.records.runs import Run, ScorerInfo
from trialkit.records.stars import DEFAULT_SCALE, SCALE_ADVICE, is_valid_scale
from trialkit.store.added_scores import save_added_score, with_added_scores
from trialkit.store.database import Store

_SCORE_NAME = re.compile(r"[^\W\d_][\w -]{0,59}")
_BUILT_IN_MEASURES = ("pass_rate", "passed")


def add_score(store: Store, run: Run, name: str, question: str, stars: int | None) -> ScorerInfo:
    """Add a score that is given in up to `stars` stars or, if that is None, as pass or fail.

    It is optional, so that adding it does not take away the run's verdict.
    """
    name = " ".join(name.split())
    if not _SCORE_NAME.fullmatch(name):
        raise UsageError("a score's name starts with a letter, and has up to 60 letters, digits, spaces, - or _")
    if stars is not None and not is_valid_scale(stars):
        raise UsageError(SCALE_ADVICE)
    if name.casefold() in {taken.casefold() for taken in _list_measure_names(store, run)}:
        raise UsageError(f'run {run.id} already has a measure called "{name}". Choose another name.')

    scorer = ScorerInfo(
        name,
        required=False,
        doc=question.strip(),
        manual="pass" if stars is None else "stars",
        scale=stars or DEFAULT_SCALE,
    )
    save_added_score(store, run.id, scorer)
    return scorer


def _list_measure_names(store: Store, run: Run) -> list[str]:
    names = list(_BUILT_IN_MEASURES)
    for info in with_added_scores(store, run).evals:
        names += [scorer.name for scorer in info.scorers]
        names += info.aggregates
    for result in load_summary(store, run).results:
        names += [*result.scores, *result.metrics]
    return names
