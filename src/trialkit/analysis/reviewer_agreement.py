"""Measures how well a run's reviewers agree with each other."""

from collections import defaultdict
from itertools import combinations

from trialkit.records.reviews import Review, is_disputed, list_votes
from trialkit.records.runs import Run
from trialkit.stats.judges import measure_agreement
from trialkit.store.database import Store
from trialkit.store.grade_queries import find_reviewed_grades
from trialkit.store.trial_queries import get_case_id
from trialkit.values.record import Record


class ReviewerPair(Record, omit_defaults=False):
    """How two people's verdicts compare on the `n` trials that both have graded."""

    reviewers: tuple[str, str]
    n: int
    agreed: int
    agreement: float
    kappa: float | None


class Dispute(Record, omit_defaults=False):
    """A trial that one reviewer passes and another fails."""

    trial: str
    case: str
    passed: bool
    """The verdict that counts."""
    reviews: list[Review]


class ReviewerAgreement(Record, omit_defaults=False):
    """How the reviewers of one score of one eval agree."""

    eval: str
    measure: str
    pairs: list[ReviewerPair]
    disagreements: list[Dispute]


def compare_reviewers(store: Store, run: Run, scores: list[str]) -> list[ReviewerAgreement]:
    """Return a result for each score that two people have given to the same trial. `scores` limits it to those."""
    verdicts: defaultdict[tuple[str, str], dict[tuple[str, str], list[tuple[bool, bool]]]] = defaultdict(dict)
    disputes: defaultdict[tuple[str, str], list[Dispute]] = defaultdict(list)
    for key, trial_id, grade in find_reviewed_grades(store.db, run.id):
        if scores and grade.measure not in scores and grade.name not in scores:
            continue
        info = run.evals[key.eval]
        subject = (info.name, grade.measure)
        votes = sorted(list_votes(grade.all_reviews), key=lambda vote: vote.reviewer)
        for first, second in combinations(votes, 2):
            shared = verdicts[subject].setdefault((first.reviewer, second.reviewer), [])
            shared.append((bool(first.passed), bool(second.passed)))
        if is_disputed(votes):
            case_id = get_case_id(store.db, info.dataset, key.position)
            disputes[subject].append(Dispute(trial_id, case_id, bool(grade.passed), votes))

    results = []
    for (eval_name, measure), verdicts_by_pair in verdicts.items():
        pairs = []
        for reviewers, shared in sorted(verdicts_by_pair.items()):
            n, agreed, kappa, _ = measure_agreement(shared)
            pairs.append(ReviewerPair(reviewers, n, agreed, agreed / n, kappa))
        results.append(ReviewerAgreement(eval_name, measure, pairs, disputes[eval_name, measure]))
    return results
