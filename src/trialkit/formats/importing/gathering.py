"""Another tool's results, gathered into a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any
from weakref import finalize

import msgspec
from msgspec.structs import replace

from trialkit.core.cases import Case, Variant, variant_text
from trialkit.core.errors import UsageError
from trialkit.core.failures import Failure
from trialkit.core.outputs import Metric
from trialkit.core.runs import EvalInfo, Run, ScorerInfo
from trialkit.core.scores import Grade
from trialkit.core.text import clip
from trialkit.core.trials import Result, trial_id
from trialkit.core.values import canonical, digest
from trialkit.core.version import VERSION
from trialkit.formats.store_transfer import Parcel
from trialkit.store.trials import Place
from trialkit.tracing.clock import now

Json = dict[str, Any]

MAX_REPEATS = 10_000
MAX_VARIANTS = 1_000
_IN_MEMORY = 8 * 1024**2
_decode = msgspec.json.Decoder(tuple[Place, Result]).decode


@dataclass
class _Eval:
    index: int
    cases: dict[str, tuple[int, Json]] = field(default_factory=dict)
    variants: dict[str, tuple[int, Variant]] = field(default_factory=dict)
    repeats: dict[tuple[int, int], set[int]] = field(default_factory=dict)
    required: dict[str, bool] = field(default_factory=dict)
    unbounded: set[str] = field(default_factory=set)


class Gathering:
    """Takes trials in any order, and holds them on disk. A trial's id is left for it to fill in."""

    def __init__(self, name: str | None, pass_at: float) -> None:
        self.pass_at = pass_at
        self.cluster: str | None = None
        self.warnings: list[str] = []
        self._name = name
        self._evals: dict[str, _Eval] = {}
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        finalize(self, self._file.close)
        self._whole = blake2b(digest_size=16)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def grade(self, name: str, value: float | None, reason: str = "", required: bool = True) -> Grade:
        """With no value it is still due, so that its trial cannot pass without it and a person can fill it in."""
        if value is None:
            return Grade(name, reason=reason, required=required, source="manual")
        return Grade(name, float(value), value >= self.pass_at, reason, required)

    def add(self, result: Result, fields: Json, numbered: bool = True) -> None:
        """`fields` are those of the trial's case. A trial that is not `numbered` is its case's next repeat."""
        trial = replace(result.trial, eval=self._name or result.trial.eval)
        eval = self._evals.get(trial.eval) or self._evals.setdefault(trial.eval, _Eval(len(self._evals)))
        position, _ = eval.cases.setdefault(trial.case, (len(eval.cases), fields))
        variant, _ = eval.variants.setdefault(canonical(trial.variant), (len(eval.variants), trial.variant))
        seen = eval.repeats.setdefault((variant, position), set())
        trial = trial if numbered else replace(trial, repeat=len(seen))
        if variant >= MAX_VARIANTS or not 0 <= trial.repeat < MAX_REPEATS:
            raise UsageError(f"an import has at most {MAX_VARIANTS:,} variants, and {MAX_REPEATS:,} repeats of a case")
        if trial.repeat in seen:
            where = f" ({variant_text(trial.variant)})" if trial.variant else ""
            raise UsageError(f'the case "{clip(trial.case, 80)}"{where} has the repeat {trial.repeat} twice')
        seen.add(trial.repeat)
        for grade in result.grades:
            eval.required.setdefault(grade.name, grade.required)
            if grade.value is not None and not 0 <= grade.value <= 1:
                eval.unbounded.add(grade.name)
        line = msgspec.json.encode((Place(eval.index, variant, position), Result(trial, result.grades))) + b"\n"
        _decode(line)  # Records check no types as they are made, and these values are a stranger's.
        self._file.write(line)
        self._whole.update(line)

    def parcel(self, path: Path, format: str, labels: dict[str, str]) -> Parcel:
        """The run's id follows from its content, so that importing the same results again adds nothing."""
        if not self._evals:
            raise UsageError(f"{path} holds no results")
        evals = list(self._evals.values())
        for name in sorted({name for eval in evals for name in eval.unbounded}):
            self.warn(f'"{name}" has values outside 0 to 1, so it is a metric, and decides no trial\'s status')
        infos = [self._info(name, eval) for name, eval in self._evals.items()]
        content = [self._whole.hexdigest(), infos, [list(eval.cases.values()) for eval in evals], labels]
        run = Run(digest(content)[:8], now(), infos, "finished", labels=labels, warnings=self.warnings)
        run = replace(run, finished=run.started, version=VERSION, imported=format)

        def results() -> Iterator[tuple[Place, Result]]:
            self._file.seek(0)
            for place, result in map(_decode, self._file):
                yield place, _settled(result, run.id, evals[place.eval].unbounded)

        return Parcel(run, lambda at: (Case(id, "", fields) for id, (_, fields) in evals[at].cases.items()), results)

    def _info(self, name: str, eval: _Eval) -> EvalInfo:
        scores = {name: required for name, required in eval.required.items() if name not in eval.unbounded}
        info = EvalInfo(
            name=name,
            dataset="",
            cases=len(eval.cases),
            variants=[variant for _, variant in eval.variants.values()],
            repeats=max(map(max, eval.repeats.values())) + 1,
            cluster=self.cluster,
            scorers=[ScorerInfo(name, "", required, self.pass_at) for name, required in scores.items()],
        )
        trials = sum(map(len, eval.repeats.values()))
        return info if trials == info.trials else replace(info, uneven=trials)


def _settled(result: Result, run: str, unbounded: set[str]) -> Result:
    trial = result.trial
    metrics = {g.name: Metric(g.value) for g in result.grades if g.name in unbounded and g.value is not None}
    grades = tuple(grade for grade in result.grades if grade.name not in unbounded)
    id = trial_id(run, trial.eval, trial.case, trial.variant, trial.repeat)
    # With no output and no score, it would be taken for a plain test that passed.
    output = "" if trial.output is None and trial.ended == "returned" and not grades else trial.output
    return Result(replace(trial, id=id, output=output, metrics=trial.metrics | metrics), grades)


@contextmanager
def expecting(path: Path, what: str) -> Iterator[None]:
    """Another tool's document is read as its writer makes it. Any other shape is reported here."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{path} cannot be read as {what}: {clip(cause, 200)}") from None


def failure(message: str, traceback: str = "") -> Failure:
    return Failure("system", "Error", message, traceback=traceback)


def seconds(stamp: str | None) -> float:
    """An ISO 8601 time since the epoch, or 0 for none. With no zone, it is taken as UTC."""
    moment = datetime.fromisoformat(stamp) if stamp else None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else 0.0
