"""Files that a run writes for other programs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.api.stored import StoredRun
from trialkit.core.errors import UsageError
from trialkit.core.summaries import Tally
from trialkit.core.trials import Result
from trialkit.core.values import canonical


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            yield file
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None


def make_way(path: Path) -> None:
    """Find out before the run that a file cannot be written, and leave no earlier run's file to pass for this one's."""
    with writing(path):
        pass
    if path.is_file() and not path.is_symlink():
        path.unlink()


def save_junit(path: Path, runs: Sequence[StoredRun]) -> None:
    from trialkit.formats.junit import write_junit

    with writing(path) as file:
        write_junit(file, [(run.summary, partial(_results, run)) for run in runs])


def _results(run: StoredRun, tally: Tally) -> Iterator[Result]:
    with run.opened() as store:
        for found in find_trials(store, run.record, TrialFilter(eval=[tally.eval], axis=tally.variant)):
            if canonical(found.variant) == canonical(tally.variant):
                yield found.result()
