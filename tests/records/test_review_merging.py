"""Merging copies of a run loses no review, and gives one result in any order of uploads."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from trialkit.formats.portable_run import PortableRun
from trialkit.formats.store_transfer import merge_into_store
from trialkit.records.cases import Case
from trialkit.records.review_merging import add_manual_grades, merge_copies, with_reviews
from trialkit.records.reviews import Review, choose_counting_review
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey

RUN = Run("run", 1.0, [EvalInfo("reply", "", 1, [{}])], state="finished", finished=2.0)
TRIAL = Trial("0" * 16, "reply", "a", ended="returned", output="Hello")
UNGRADED = GradedTrial(TRIAL, (Grade("tone", 1.0, True, source="judge"), Grade("style", source="manual")))


def review(reviewer, time, value, note=""):
    return Review(reviewer, time, value, None if value is None else value >= 0.5, note)


def reviewed(reviews):
    grades = [with_reviews(Grade(score, source="manual"), [each]) for score, each in reviews]
    return add_manual_grades(UNGRADED, grades)


def reviews_in(result):
    return {(grade.name, each) for grade in result.grades for each in grade.all_reviews}


def by_score(result):
    return {(grade.name, grade.source): grade for grade in result.grades}


# There are few names and times, so that ties and corrections are common. The name "" is an older release's.
REVIEWS = st.builds(
    review,
    st.sampled_from(["", "Ann", "Bob", "Cy"]),
    st.sampled_from([0.0, 1.0, 2.0]),
    st.sampled_from([None, 0.0, 0.25, 0.75, 1.0]),
    st.sampled_from(["", "curt", "fine"]),
)
COPIES = st.lists(st.lists(st.tuples(st.sampled_from(["tone", "style"]), REVIEWS), max_size=4), min_size=1, max_size=4)


@given(COPIES, st.data())
def test_any_order_and_any_repetition_of_merges_keeps_every_review(copies, data):
    everything = [each for copy in copies for each in copy]
    merged = UNGRADED
    for copy in data.draw(st.permutations(copies + copies)):
        pair = data.draw(st.permutations([merged, reviewed(copy)]))
        merged = merge_copies(*pair)
    assert reviews_in(merged) == set(everything)
    assert by_score(merged) == by_score(reviewed(everything))


@pytest.mark.slow
@settings(max_examples=25)
@given(COPIES, st.data())
def test_a_store_keeps_every_review_in_any_order_of_uploads(copies, data):
    everything = [each for copy in copies for each in copy]
    with TemporaryDirectory() as folder, Store(Path(folder), create=True) as store:
        for copy in data.draw(st.permutations(copies + copies[:1])):
            results = [(TrialKey(0, 0, 0), reviewed(copy))]
            merge_into_store(PortableRun(RUN, lambda _: [Case("a", "", {})], results.copy), store)
        stored = store.trials.get(TRIAL.id)
    assert reviews_in(stored) == set(everything)
    assert by_score(stored) == by_score(reviewed(everything))


@pytest.mark.parametrize(
    ("reviews", "value"),
    [
        ([("Ann", 1, 1.0), ("Bob", 2, 0.0), ("Cy", 1, 0.75)], 0.75),
        ([("Ann", 1, 0.0), ("Bob", 2, 1.0)], 0.0),
        ([("Ann", 1, 0.0), ("Ann", 2, 1.0)], 1.0),
        ([("Ann", 1, 0.0), ("Bob", 1, 1.0), ("Ann", 2, None)], 1.0),
        ([("", 0, 0.0), ("Ann", 1, 1.0)], 1.0),
        ([("", 0, 0.0), ("", 0, 1.0)], 0.0),
        ([("", 0, 0.0), ("Ann", 1, None)], 0.0),
    ],
)
def test_the_majority_counts_and_a_tie_fails(reviews, value):
    assert choose_counting_review([review(*each) for each in reviews]).value == value


def test_a_note_alone_does_not_override_a_judge():
    failed = GradedTrial(TRIAL, (Grade("tone", 0.0, False, source="judge"),))
    noted = add_manual_grades(failed, reviewed([("tone", review("Ann", 1, None, "unsure"))]).manual_grades)
    assert (noted.status, noted.shown_grades) == ("failed", list(failed.grades))


def test_a_review_of_a_replaced_output_is_kept_and_does_not_count():
    rerun = replace(UNGRADED, trial=replace(TRIAL, output="Goodbye"))
    merged = merge_copies(rerun, reviewed([("style", review("Ann", 1, 1.0, "warm"))]))
    assert merged.status == "unscored"
    assert [(each.note, each.outdated) for _, each in reviews_in(merged)] == [("warm", True)]
