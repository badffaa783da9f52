"""Collecting the trials that an importer reads, and building a run from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from tempfile import SpooledTemporaryFile
from typing import Any
from weakref import finalize

import msgspec
from msgspec.structs import replace

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.errors import UsageError
from trialkit.formats.portable_run import PortableRun
from trialkit.records.cases import Case, Variant, format_variant
from trialkit.records.outputs import Metric
from trialkit.records.runs import EvalInfo, Run, ScorerInfo
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial, Trial, trial_id
from trialkit.store.trials import TrialKey
from trialkit.tracing.clock import now
from trialkit.values.jsonable import canonical_json
from trialkit.values.text import truncate
from trialkit.version import VERSION

Json = dict[str, Any]

MAX_REPEATS = 10_000
MAX_VARIANTS = 1_000
_MAX_BYTES_IN_MEMORY = 1024**2
_CASE_DECODER = msgspec.json.Decoder(Case)
_LINE_DECODER = msgspec.json.Decoder(tuple[TrialKey, GradedTrial])


class _LineSpool:
    """Lines of JSON that stay in memory while they are few, and then go to a temporary file."""

    def __init__(self) -> None:
        # The run that is built reads from this file, so it stays open until the spool is garbage collected.
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        finalize(self, self._file.close)

    def append(self, line: bytes) -> None:
        self._file.write(line)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(self._file.readline, b"")


@dataclass
class _ImportedEval:
    """What has been seen so far of one eval. Cases and variants are numbered in the order in which they appear."""

    index: int
    cases: _LineSpool = field(default_factory=_LineSpool)
    case_positions: DiskBackedDict = field(default_factory=DiskBackedDict)
    case_count: int = 0
    variants: list[Variant] = field(default_factory=list)
    variant_indexes: dict[str, int] = field(default_factory=dict)
    """Each variant's index in `variants`, by its canonical text."""
    trials_by_place: DiskBackedDict = field(default_factory=DiskBackedDict)
    """The number of trials that each pair of a variant and a case has."""
    taken_repeats: DiskBackedDict = field(default_factory=DiskBackedDict)
    """Has a key for each trial's variant, case and repeat."""
    trial_count: int = 0
    highest_repeat: int = 0
    required_by_score: dict[str, bool] = field(default_factory=dict)
    """For each score's name, whether a trial must pass that score."""
    metric_names: set[str] = field(default_factory=set)
    """The scores that have a value outside 0 to 1. They are imported as metrics."""

    def assign_place(self, trial: Trial, case_fields: Json) -> TrialKey:
        """Return the trial's place in the run, and record its case and variant if they are new."""
        position = self.case_count
        if self.case_positions.add(trial.case, position):
            self.cases.append(msgspec.json.encode(Case(id=trial.case, digest="", fields=case_fields)) + b"\n")
            self.case_count += 1
        else:
            position = self.case_positions.get(trial.case)
        variant_key = canonical_json(trial.variant)
        if variant_key not in self.variant_indexes:
            self.variant_indexes[variant_key] = len(self.variants)
            self.variants.append(trial.variant)
        return TrialKey(self.index, self.variant_indexes[variant_key], position)

    def assign_repeat(self, trial: Trial, place: TrialKey, auto_repeat: bool) -> Trial:
        """Count a trial. Raises UsageError if it exceeds the limits of an import, or duplicates an earlier one."""
        place_key = f"{place.variant} {place.position}"
        earlier_trials = self.trials_by_place.increment(place_key) - 1
        if auto_repeat:
            trial = replace(trial, repeat=earlier_trials)
        if place.variant >= MAX_VARIANTS or not 0 <= trial.repeat < MAX_REPEATS:
            raise UsageError(f"an import has at most {MAX_VARIANTS:,} variants, and {MAX_REPEATS:,} repeats of a case")
        if not self.taken_repeats.add(f"{place_key} {trial.repeat}"):
            case = f'the case "{truncate(trial.case, 80)}"'
            if trial.variant:
                case += f" ({format_variant(trial.variant)})"
            raise UsageError(f"{case} has the repeat {trial.repeat} twice")
        self.trial_count += 1
        self.highest_repeat = max(self.highest_repeat, trial.repeat)
        return trial

    def read_cases(self) -> Iterator[Case]:
        return map(_CASE_DECODER.decode, self.cases)

    def record_grade(self, grade: Grade) -> None:
        self.required_by_score.setdefault(grade.name, grade.required)
        if grade.value is not None and not 0 <= grade.value <= 1:
            self.metric_names.add(grade.name)


class RunBuilder:
    """Accepts trials in any order, and builds a run from them.

    Trials and cases are kept in temporary files, so memory does not grow with their number.

    The run's id is a digest of its content, so importing the same results again adds nothing. For the same reason, an
    importer that changes what it puts into a trial, even the wording of a reason, changes the ids of its runs.
    """

    def __init__(self, eval_name: str | None, pass_at: float) -> None:
        self.pass_at = pass_at
        self.cluster: str | None = None
        """The field that groups related cases. An importer sets it if its format has one."""
        self.warnings: list[str] = []
        self._eval_name = eval_name
        self._evals: dict[str, _ImportedEval] = {}
        self._trials_hasher = blake2b(digest_size=16)
        self._trials = _LineSpool()

    @property
    def is_empty(self) -> bool:
        return not self._evals

    def warn(self, message: str) -> None:
        """Add a warning to the run, unless it already has the same one."""
        if message not in self.warnings:
            self.warnings.append(message)

    def make_grade(self, name: str, value: float | None, reason: str = "", required: bool = True) -> Grade:
        """Return a grade that passes at the import's threshold.

        A missing value gives a pending manual grade, so that the trial cannot pass until a person fills it in.
        """
        if value is None:
            return Grade(name, reason=reason, required=required, source="manual")
        return Grade(name, value=float(value), passed=value >= self.pass_at, reason=reason, required=required)

    def add(self, result: GradedTrial, case_fields: Json, auto_repeat: bool = False) -> None:
        """Add a trial. Leave its id empty, because `build` assigns the ids.

        With `auto_repeat`, the trial becomes the next repeat of its case. That is for formats that do not number them.
        """
        trial = result.trial
        if self._eval_name:
            trial = replace(trial, eval=self._eval_name)
        if trial.eval not in self._evals:
            self._evals[trial.eval] = _ImportedEval(index=len(self._evals))
        imported_eval = self._evals[trial.eval]

        place = imported_eval.assign_place(trial, case_fields)
        trial = imported_eval.assign_repeat(trial, place, auto_repeat)
        for grade in result.grades:
            imported_eval.record_grade(grade)

        line = msgspec.json.encode((place, GradedTrial(trial, result.grades))) + b"\n"
        # Records do not check types when they are constructed. Decoding does, and these values are from another tool.
        _LINE_DECODER.decode(line)
        self._trials.append(line)
        self._trials_hasher.update(line)

    def build(self, format_name: str, labels: dict[str, str]) -> PortableRun:
        """Return the finished run."""
        evals = list(self._evals.values())
        metric_names: set[str] = set()
        for imported_eval in evals:
            metric_names.update(imported_eval.metric_names)
        for name in sorted(metric_names):
            self.warn(f'"{name}" has values outside 0 to 1, so it is a metric, and decides no trial\'s status')

        infos = [self._describe_eval(name, imported_eval) for name, imported_eval in self._evals.items()]
        import_time = now()
        run = Run(
            id=self._derive_run_id(infos, labels),
            started=import_time,
            evals=infos,
            state="finished",
            finished=import_time,
            labels=labels,
            warnings=self.warnings,
            version=VERSION,
            imported=format_name,
        )

        def read_cases(eval_index: int) -> Iterator[Case]:
            return evals[eval_index].read_cases()

        def read_results() -> Iterator[tuple[TrialKey, GradedTrial]]:
            for line in self._trials:
                place, result = _LINE_DECODER.decode(line)
                yield place, _finish_result(result, run.id, evals[place.eval].metric_names)

        return PortableRun(run, read_cases, read_results)

    def _derive_run_id(self, infos: list[EvalInfo], labels: dict[str, str]) -> str:
        """Return the `digest` of [the trials' hash, infos, each eval's pairs of a position and fields, labels].

        Stored runs got their ids from exactly that structure, so it must not change. Its JSON is hashed piece by
        piece, because the cases may not fit in memory.
        """
        hasher = blake2b(digest_size=8)

        def write(text: str) -> None:
            hasher.update(text.encode())

        write(f"[{canonical_json(self._trials_hasher.hexdigest())},{canonical_json(infos)},[")
        for imported_eval in self._evals.values():
            write(",[" if imported_eval.index else "[")
            for position, case in enumerate(imported_eval.read_cases()):
                if position:
                    write(",")
                write(canonical_json((position, case.fields)))
            write("]")
        write(f"],{canonical_json(labels)}]")
        return hasher.hexdigest()[:8]

    def _describe_eval(self, name: str, imported_eval: _ImportedEval) -> EvalInfo:
        scorers = []
        for score_name, required in imported_eval.required_by_score.items():
            if score_name not in imported_eval.metric_names:
                scorers.append(ScorerInfo(score_name, "", required, self.pass_at))

        info = EvalInfo(
            name=name,
            dataset="",
            cases=imported_eval.case_count,
            variants=imported_eval.variants,
            repeats=imported_eval.highest_repeat + 1,
            cluster=self.cluster,
            scorers=scorers,
        )
        # Other tools need not run every case with every variant the same number of times.
        if imported_eval.trial_count != info.trials:
            info = replace(info, uneven_trial_count=imported_eval.trial_count)
        return info


def _finish_result(result: GradedTrial, run_id: str, metric_names: set[str]) -> GradedTrial:
    """Apply what is known only after the last trial: the run's id, and which scores are really metrics."""
    trial = result.trial
    grades = []
    metrics = dict(trial.metrics)
    for grade in result.grades:
        if grade.name not in metric_names:
            grades.append(grade)
        elif grade.value is not None:
            metrics[grade.name] = Metric(grade.value)

    output = trial.output
    if output is None and trial.ended == "returned" and not grades:
        # With no output and no score, the trial would be mistaken for a plain test that passed.
        output = ""

    new_id = trial_id(run_id, trial.eval, trial.case, trial.variant, trial.repeat)
    return GradedTrial(replace(trial, id=new_id, output=output, metrics=metrics), tuple(grades))
