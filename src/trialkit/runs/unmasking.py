"""Restores the secrets that were masked in a stored trial, so that scorers and aggregates see what really happened."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.evals.resolved import ResolvedEval
from trialkit.masking.reversible import MASK_BYTES, Mask, Masker
from trialkit.records.cases import Case, parameter_name
from trialkit.records.spans import Span
from trialkit.records.trials import SCORED_FIELDS, GradedTrial, Job, Trial, pack_trial
from trialkit.runs.planning import EvalPlan, read_eval_cases
from trialkit.tracing.message_pool import MessagePool


class _StillMasked(Exception):
    """A secret in a value cannot be restored."""


class Unmasker:
    """Looks for a trial's secrets in the environment, and in the current cases, variants and Python files."""

    def __init__(self, masker: Masker, plans: Sequence[EvalPlan], root: Path, sources: Iterable[str]) -> None:
        """`sources` are the project's Python files, by their paths from `root`."""
        self._masker = masker
        self._files = [root / source for source in sources]
        self._evals = {plan.info.name: plan.resolved for plan in plans}
        self._cases: dict[str, dict[str, list[Case]]] = {}

    def restore(self, job: Job, stored: Trial) -> tuple[Job, Trial]:
        """Unmask a job and its stored trial. The returned job's `masked` names the parameters that stay masked."""
        if not _has_mask((pack_trial(stored), job.case)):
            return job, stored

        case = self._original_case(job)
        masked = [] if case else _masked_parameters(job.case.fields, "case")
        job = replace(job, case=case or job.case)

        # `masked` lists the scorer parameters that would show masked text. The `output` parameter is the return value.
        # The `trial` parameter has the variant, the spans and the recorded outputs, but not the return value.
        trial = self._restore_trial(job, stored)
        if "output" in trial.masks:
            masked.append("output")
        if "variant" in trial.masks:
            masked += _masked_parameters(trial.variant, "trial")
        if "spans" in trial.masks or "outputs" in trial.masks:
            masked.append("trial")
        variant = trial.variant if _has_mask(job.variant) else job.variant
        return replace(job, variant=variant, masked=tuple(masked)), trial

    def restore_all(
        self, eval: str, results: Iterable[tuple[Case, GradedTrial]], masked: set[str]
    ) -> Iterator[tuple[Case, GradedTrial]]:
        """Unmask trials for an aggregate. The parameters whose values stay masked are added to `masked`."""
        for case, result in results:
            job, trial = self.restore(Job(result.trial.id, eval, case), result.trial)
            masked.update(job.masked)
            # An aggregate's `trials` parameter has each trial's case and return value, but not its spans.
            if "output" in job.masked or "case" in job.masked:
                masked.add("trials")
            yield job.case, replace(result, trial=trial)

    def can_score(self, job: Job) -> bool:
        """Whether everything that the eval's scorers ask for was restored."""
        for call in self._evals[job.eval].scoring_functions:
            if any(name in call.parameters for name in job.masked):
                return False
        return True

    def _restore_trial(self, job: Job, stored: Trial) -> Trial:
        """A field that stays masked keeps an entry in `masks`, so it is never taken for the original text."""
        restored: dict[str, Any] = {}
        still_masked: dict[str, Any] = {}
        for name, kind in SCORED_FIELDS.items():
            masks = stored.masks.get(name, ())
            try:
                if name == "spans":
                    restored[name] = self._restore_spans(job, stored.spans, masks)
                else:
                    restored[name] = self._restore_value(job, getattr(stored, name), kind, masks)
            except _StillMasked:
                still_masked[name] = ()
        return replace(stored, masks=still_masked, **restored)

    def _restore_spans(self, job: Job, spans: Sequence[Span], masks: Sequence[Mask]) -> tuple[Span, ...]:
        """Restore one span at a time, because a long trace would be too large to encode at once."""
        messages = MessagePool()
        restored = []
        start = 0
        for masked_span in spans:
            stop = start + msgspec.json.encode(masked_span).count(MASK_BYTES)
            span = self._restore_value(job, masked_span, Span, masks[start:stop])
            restored.append(
                replace(span, input=messages.deduplicate(span.input), output=messages.deduplicate(span.output))
            )
            start = stop
        # If the counts differ, a mask may have been given to the wrong place. With none in the spans, none was used.
        if start not in (0, len(masks)):
            raise _StillMasked
        return tuple(restored)

    def _restore_value(self, job: Job, value: Any, kind: Any, masks: Sequence[Mask]) -> Any:
        data = msgspec.json.encode(value)
        if MASK_BYTES not in data:
            return value
        original = self._masker.unmask(data, masks, candidates=self._candidates(job))
        if original is None:
            raise _StillMasked
        return msgspec.json.decode(original, type=kind)

    def _original_case(self, job: Job) -> Case | None:
        """Return the job's case with its secrets, by finding it in the current dataset."""
        if not _has_mask(job.case):
            return job.case
        if job.eval not in self._cases:
            self._cases[job.eval] = self._cases_with_secrets(self._evals[job.eval])
        for case in self._cases[job.eval].get(job.case.digest, ()):
            if job.case in (case, self._masker.secrets.masked(case)):
                return case
        return None

    def _cases_with_secrets(self, resolved: ResolvedEval) -> dict[str, list[Case]]:
        """The current cases that would be stored with a mask, by their digests."""
        found: dict[str, list[Case]] = {}
        with suppress(UsageError):  # The cases' file may be gone.
            for case in read_eval_cases(resolved.eval, lambda _: None):
                if _has_mask(self._masker.secrets.masked(case)):
                    found.setdefault(case.digest, []).append(case)
        return found

    def _candidates(self, job: Job) -> Iterator[bytes]:
        """Yield the strings that a mask in this job's trial might stand for."""
        yield from self._masker.secrets.found_in(msgspec.json.encode([job.case, self._evals[job.eval].variants]))
        yield from self._strings_in_code

    @cached_property
    def _strings_in_code(self) -> set[bytes]:
        """The secrets and string literals in the project's source files."""
        strings: set[bytes] = set()
        for file in self._files:
            with suppress(OSError, SyntaxError, ValueError):
                source = file.read_bytes()
                strings |= self._masker.secrets.found_in(source)
                for node in ast.walk(ast.parse(source)):
                    if isinstance(node, ast.Constant) and isinstance(node.value, str):
                        strings.add(node.value.encode(errors="replace"))
        return strings


def _has_mask(value: object) -> bool:
    return MASK_BYTES in msgspec.json.encode(value)


def _masked_parameters(fields: dict[str, Any], whole: str) -> list[str]:
    """The names by which a scorer could ask for a masked field. `whole` is the parameter that has all the fields."""
    names = [name for name, value in fields.items() if _has_mask(value)]
    return [whole, *names, *map(parameter_name, names)]
