"""Runs of any size, written straight to a store, and the memory that work on them takes."""

import random
import tracemalloc
from itertools import islice

from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo, Run, ScorerInfo
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial, trial_id
from trialkit.store.trials import TrialKey


def guess(trial, draw):
    right = draw.random() < 0.8
    return GradedTrial(
        Trial(*trial, ended="returned", output=right, started=1, duration=0.5), (Grade("correct", float(right), right),)
    )


def store_run(store, id, cases, result=guess, **options):
    """`result` makes a trial from its first fields and a source of randomness, or leaves it out."""
    info = EvalInfo("large", f"{cases} cases", cases, [{}], scorers=[ScorerInfo("correct")], **options)
    run, draw = Run(id, 1.0, [info], "finished", 2.0), random.Random(id)
    store.cases.save(info.dataset, (Case(f"c{n}", f"{n:016x}", {"n": n, "topic": n % 7}) for n in range(cases)))
    store.runs.save(run)
    made = (
        (TrialKey(0, 0, n), result((trial_id(id, "large", f"c{n}", {}, repeat), "large", f"c{n}", {}, repeat), draw))
        for n in range(cases)
        for repeat in range(info.repeats)
    )
    while batch := list(islice(made, 1000)):
        store.trials.commit(id, [each for each in batch if each[1]])
    return run


def peak(work):
    """The most bytes that Python held at once for the work."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
