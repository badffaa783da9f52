"""A commit's baseline among shared runs: its latest result for each eval, whichever run holds it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.summary import aggregates_key
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.store_transfer import read_from_store
from trialkit.records.cases import Case
from trialkit.records.run_summaries import AggregateResults
from trialkit.records.runs import EvalInfo, Run, Selection
from trialkit.records.trials import GradedTrial, trial_id
from trialkit.regression.stored_baselines import is_baseline
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import digest


class _Part(NamedTuple):
    """The cases of one eval that one run supplies, by their positions in that run."""

    run: Run
    eval_index: int
    positions: list[int]

    @property
    def info(self) -> EvalInfo:
        return self.run.evals[self.eval_index]


class CommitBaseline:
    """Joins the clean runs of one commit into a single baseline, for a server to send to CI."""

    def __init__(self, store: Store, runs: Sequence[Run], commit: str, project: str) -> None:
        """`runs` are the commit's, newest first."""
        self._store = store
        self._eligible = [run for run in runs if _is_eligible(run, commit, project)]
        by_eval: defaultdict[str, list[_Part]] = defaultdict(list)
        for run in self._eligible:
            for index, info in enumerate(run.evals):
                by_eval[info.name].append(_Part(run, index, []))
        self._evals = [self._choose_parts(by_eval[name]) for name in sorted(by_eval)]

    @property
    def runs(self) -> list[Run]:
        """The runs that it draws on, newest first. With none, the commit has no baseline."""
        used = {part.run.id for parts in self._evals for part in parts}
        return [run for run in self._eligible if run.id in used]

    def _choose_parts(self, candidates: list[_Part]) -> list[_Part]:
        """Take an eval from its fullest run, or the newest of several. Add the cases that only other runs have."""
        candidates = sorted(candidates, key=_preference)
        first = candidates[0].info
        seen: set[str] = set()
        parts = []
        for candidate in candidates:
            if not _same_conditions(candidate.info, first):
                continue
            ids = [id for id, _ in self._store.cases.digests(candidate.info.dataset)]
            positions = [position for position, id in enumerate(ids) if id not in seen]
            seen.update(ids)
            if positions:
                parts.append(candidate._replace(positions=positions))
        return parts

    def archive(self) -> PortableRun:
        """Return the baseline as one run. Where it draws on several, that run has an id of its own."""
        runs = self.runs
        if len(runs) == 1:
            return read_from_store(self._store, runs[0])
        merged = self._merged_run(runs)
        return PortableRun(
            merged, self._cases, lambda: self._results(merged), self._aggregates(), self._store.blobs.get
        )

    def _merged_run(self, runs: list[Run]) -> Run:
        infos = []
        for parts in self._evals:
            case_count = sum(len(part.positions) for part in parts)
            infos.append(replace(parts[0].info, cases=case_count))
        names = {info.name for info in infos}
        unselected = None
        if all(run.unselected is not None for run in runs):
            unselected = sorted({name for run in runs for name in run.unselected or ()} - names)
        return replace(
            runs[0],
            id=digest([run.id for run in runs])[:8],
            evals=infos,
            selection=_merged_selection([run.selection for run in runs]),
            unselected=unselected,
            sources={file: value for run in runs for file, value in run.sources.items()},
            load_errors={file: reason for run in runs for file, reason in run.load_errors.items()},
            errors_outside_trials=[error for run in runs for error in run.errors_outside_trials],
            warnings=[f"this baseline joins the runs {', '.join(run.id for run in runs)}"],
            base=None,
        )

    def _cases(self, eval_index: int) -> Iterator[Case]:
        for part in self._evals[eval_index]:
            wanted = set(part.positions)
            for position, case in enumerate(self._store.cases.iter_cases(part.info.dataset)):
                if position in wanted:
                    yield case

    def _results(self, merged: Run) -> Iterator[tuple[TrialKey, GradedTrial]]:
        """Yield every trial, with the id and the position that it has in the merged run."""
        for eval_index, parts in enumerate(self._evals):
            info = merged.evals[eval_index]
            origins = [(part, position) for part in parts for position in part.positions]
            for variant_index, variant in enumerate(info.variants):
                for position, (part, old_position) in enumerate(origins):
                    for result in self._repeats(part, variant_index, old_position):
                        id = trial_id(merged.id, info.name, result.trial.case, variant, result.trial.repeat)
                        key = TrialKey(eval_index, variant_index, position)
                        yield key, replace(result, trial=replace(result.trial, id=id))

    def _repeats(self, part: _Part, variant_index: int, position: int) -> Iterator[GradedTrial]:
        key = TrialKey(part.eval_index, variant_index, position)
        for repeat in range(part.info.repeats):
            result = self._store.trials.get_at(part.run.id, key, repeat)
            if result is not None:
                yield result

    def _aggregates(self) -> dict[str, AggregateResults]:
        """An aggregate is over one run's cases, so an eval that joins several runs has none."""
        results = {}
        for eval_index, (part, *others) in enumerate(self._evals):
            if others:
                continue
            for variant_index in range(len(part.info.variants)):
                key = aggregates_key(part.eval_index, variant_index)
                aggregated = self._store.runs.get_derived(part.run.id, key, AggregateResults)
                if aggregated is not None:
                    results[aggregates_key(eval_index, variant_index)] = aggregated
        return results


def _is_eligible(run: Run, commit: str, project: str) -> bool:
    if run.selection.failed or run.selection.input:
        return False
    return is_baseline(run, commit) and run.project == project


def _preference(part: _Part) -> tuple[bool, int]:
    """Sort key: the eval's own variants first, then the most cases. The sort keeps the newest first among equals."""
    selection = part.run.selection
    flags_chose_variants = bool(selection.set or selection.matrix)
    size = part.info.cases * len(part.info.variants)
    return flags_chose_variants, -size


def _same_conditions(one: EvalInfo, other: EvalInfo) -> bool:
    fields = ("variants", "values", "repeats", "digest", "scorers", "grading", "cases_digest", "uneven_trial_count")
    return all(getattr(one, name) == getattr(other, name) for name in fields)


def _merged_selection(selections: list[Selection]) -> Selection:
    """A selection that is as partial as any of the runs', so that what all of them left out is not taken for new."""
    paths = []
    if all(selection.paths for selection in selections):
        paths = sorted({path for selection in selections for path in selection.paths})
    flags = {}
    for name in ("keyword", "suite", "tag", "case", "limit", "sample", "set", "matrix"):
        for selection in selections:
            value = getattr(selection, name)
            if value:
                flags[name] = value
    return Selection(paths=paths, **flags)
