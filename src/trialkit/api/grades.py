"""`trialkit grade`: manual grades, stored all together or not at all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.manual_grades import find_target_grades, parse_manual_grade, with_grade
from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.analysis.sampling import TRIAL_PREFIX
from trialkit.analysis.summary import summarise
from trialkit.api.stored import PathLike, StoredRun, store_folder
from trialkit.errors import UsageError, quote_names
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.values.text import truncate

_SHORTEST_ID = 6  # A shorter one, such as a case's "12", would match some trial by chance.
_MOST_FAULTS = 10


class Mark(NamedTuple):
    """One grade as it was typed, for the trial with an id or else for that of a case."""

    grade: str
    score: str = ""
    note: str = ""
    trial: str = ""
    case: str = ""
    eval: str = ""
    axes: dict[str, Any] = {}
    repeat: int | None = None
    place: str = ""
    """Its file and line."""


class Graded(NamedTuple):
    grades: int
    trials: int
    runs: list[StoredRun]


def grade(
    marks: Iterable[Mark], run: str | None = None, config: PathLike | None = None, wanted: TrialFilter | None = None
) -> Graded:
    """Cases are looked for among the `wanted` trials of `run`, or of the last one. One wrong mark stores none."""
    with Store(store_folder(config)) as store, ExitStack() as claims:
        batch, faults = _Batch(store, run, wanted or TrialFilter(), claims), list[str]()
        for mark in marks:
            with _noted(mark.place, faults):
                batch.add(mark)
            if len(faults) == _MOST_FAULTS:
                break
        if faults:
            raise UsageError("\n".join([*faults, "No grade was stored."]))
        return Graded(len(batch.grades), sum(map(len, batch.results.values())), batch.commit())


def caveats(run: Run) -> Iterator[str]:
    """What was worked out when the run ended, and is not worked out again."""
    if any(info.aggregates for info in run.evals):
        yield f"aggregates do not count manual grades until `trialkit rescore {run.id}`"


@contextmanager
def _noted(place: str, faults: list[str]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if not place:
            raise
        faults.append(f"{place}: {error}")


class _Batch:
    def __init__(self, store: Store, run: str | None, wanted: TrialFilter, claims: ExitStack) -> None:
        self._wanted = wanted
        self._store = store
        self._claims = claims
        self._named = store.runs.get(run) if run else None
        self._runs: dict[str, Run] = {}
        self._by_case: defaultdict[str, list[FoundTrial]] = defaultdict(list)
        self.results: defaultdict[str, dict[str, tuple[TrialKey, GradedTrial]]] = defaultdict(dict)
        self.grades: dict[tuple[str, str], tuple[Grade, str]] = {}

    def add(self, mark: Mark) -> None:
        run_id, place, id = self._by_id(mark.trial) if mark.trial else self._of_case(mark)
        info, results = self._claimed(run_id).evals[place.eval], self.results[run_id]
        result = results[id][1] if id in results else self._store.trials.get(id)
        if result is None:
            raise UsageError(f"trial {id} did not finish, so it cannot be graded")
        for target in find_target_grades(info, result, mark.score):
            made = parse_manual_grade(info, target, mark.grade, mark.note)
            earlier, where = self.grades.setdefault((id, made.measure), (made, mark.place))
            if earlier.value != made.value:
                raise UsageError(
                    f'trial {id} has another grade for "{made.measure}"{where and " at "}{where}. Keep one.'
                )
            result = with_grade(result, replace(made, reason=made.reason or earlier.reason))
        results[id] = (place, result)

    def _claimed(self, id: str) -> Run:
        """Held until the grades are in, so that neither a resume nor other grades come between reading and writing."""
        if id not in self._runs:
            run = self._store.runs.get(id)
            if run.state == "running":
                raise UsageError(f"run {id} is still going. Grade it when it has ended.")
            self._claims.enter_context(self._store.runs.claim(id))
            self._runs[id] = run
        return self._runs[id]

    def _by_id(self, typed: str) -> tuple[str, TrialKey, str]:
        id, run = typed.lower().removeprefix(TRIAL_PREFIX), self._named
        if len(id) >= _SHORTEST_ID and (found := self._store.trials.find(id, run.id if run else None)):
            return found
        raise UsageError(
            f'{f"run {run.id} has" if run else "there is"} no trial "{truncate(typed, 40)}". '
            f"Give at least {_SHORTEST_ID} characters of an id from `trialkit trials`, or name its case instead."
        )

    def _of_case(self, mark: Mark) -> tuple[str, TrialKey, str]:
        run = self._named or self._store.runs.get("last")
        if not self._by_case:
            for each in find_trials(self._store, run, self._wanted):
                self._by_case[each.case_id].append(each)
        admits, of_case = TrialFilter(axis=mark.axes).admits, self._by_case.get(mark.case, [])
        found = [
            each
            for each in of_case
            if mark.eval in ("", each.eval) and admits(each.variant) and mark.repeat in (None, each.summary.repeat)
        ]
        if len(found) == 1:
            return run.id, found[0].place, found[0].summary.id
        case = f'case "{truncate(mark.case, 80)}"'
        if found:
            columns = ["eval", *(f"variant.{axis}" for axis in found[0].variant), "repeat"]
            raise UsageError(
                f"{case} has {len(found)} trials. Give the trial's id, "
                f"--eval and --axis or, in a file, {quote_names(columns)}."
            )
        narrowed = " of that eval, variant and repeat" if of_case or self._wanted != TrialFilter() else ""
        raise UsageError(f"run {run.id} has no {case}{narrowed}. `trialkit trials` lists them.")

    def commit(self) -> list[StoredRun]:
        store, stored = self._store, {}
        heads = [self._claimed(run.base_of or run.id) for run in list(self._runs.values()) if run.base or run.base_of]
        for id, results in self.results.items():
            store.trials.commit(id, results.values())
            run = self._runs[id]
            stored[id] = self._saved(replace(run, warnings=list(dict.fromkeys([*run.warnings, *caveats(run)]))))
        for id in dict.fromkeys(head.id for head in heads):
            from trialkit.analysis.comparison import compare_again

            compare_again(store, head := store.runs.get(id))
            stored[id] = self._saved(head)
        return [each for each in stored.values() if not each.record.base_of]

    def _saved(self, run: Run) -> StoredRun:
        summary = self._store.secrets.masked(summarise(self._store, run))
        self._store.runs.save(run, summary)
        return StoredRun(self._store.root, run, summary)
