"""A run together with all of its data, independent of any store."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from trialkit.records.cases import Case
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial
from trialkit.store.trials import TrialKey


class PortableRun(NamedTuple):
    """A run that is being moved between a store, a bundle and another tool's files.

    Cases, results and attachments can be too large for memory, so they are read through functions. Each function may
    be called any number of times.
    """

    run: Run
    read_cases: Callable[[int], Iterable[Case]]
    """Takes the index of an eval in `run.evals`, and returns that eval's cases."""
    read_results: Callable[[], Iterable[tuple[TrialKey, GradedTrial]]]
    """Returns every trial's result with its place in the run, whatever the trial's purpose."""
    findings: Mapping[str, Any] = {}
    """The analyses that were saved with the run, such as its comparison with a base, by name."""
    read_blob: Callable[[str], bytes | None] = lambda key: None
    """Takes an attachment's key, and returns its content, or None if the content is lost."""
    base: "PortableRun | None" = None
    """For a run made with `--base`, the run of the base revision."""
