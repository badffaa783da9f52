"""A list of trials has one order, whether it is paged or walked from a trial in either direction."""

import pytest
from support.large import store_run

from trialkit.records.outputs import Metric
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial
from trialkit.store.database import Store
from trialkit.store.trial_lists import TrialList, count_listed_trials, iter_listed_trials


def with_ties_and_gaps(fields, draw):
    metrics = {'a."b': Metric(draw.choice([1, 2]))} if draw.random() < 0.7 else {}
    right = draw.random() < 0.5
    trial = Trial(*fields, ended="returned", metrics=metrics)
    return GradedTrial(trial, (Grade("correct", float(right), right, draw.choice("xy")),))


@pytest.mark.parametrize("sort", ["", 'metric:a."b', "reason", "score:correct", "cost"])
@pytest.mark.parametrize("descending", [False, True])
def test_walking_from_any_trial_follows_the_lists_order(tmp_path, sort, descending):
    with Store(tmp_path) as store:
        run = store_run(store, "abc", 8, with_ties_and_gaps, repeats=2)

        def ids(trial_list, **options):
            return [summary.id for _, _, summary in iter_listed_trials(store.db, run, trial_list, **options)]

        everything = TrialList(sort=sort, descending=descending)
        failures = everything._replace(cause="score failed: correct")
        order, failed = ids(everything), ids(failures)
        assert 0 < len(failed) == count_listed_trials(store.db, run, failures) < len(order) == 16
        assert ids(everything, offset=5, limit=3) == order[5:8]
        for index, id in enumerate(order):
            assert ids(everything, start_id=id, backwards=True) == order[:index][::-1]
            assert ids(failures, start_id=id) == [each for each in order[index + 1 :] if each in failed]
