"""Drafts a case for each assignment, and drops those that the eval cannot take or that are nearly repeats."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.evals.binding import BindingChecker
from trialkit.evals.resolved import ResolvedEval
from trialkit.generation.assignments import Assignment
from trialkit.generation.case_shape import CaseField, build_case_schema
from trialkit.generation.near_duplicates import SeenInputs
from trialkit.generation.prompts import Subject, build_case_prompt
from trialkit.models.material import MaterialPrompt
from trialkit.records.cases import Case, find_field
from trialkit.runs.model_session import ModelSession, ProgressCallback, UnusableReply
from trialkit.values.json_data import Json
from trialkit.values.jsonable import digest

MODEL_GENERATED = "model-generated"
"""The tag of every drafted case."""
MAX_ATTEMPTS = 3

_BATCH_SIZE = 10
"""The cases that are drafted at once. Each batch is shown the cases before it."""
_PASSAGE_FIELDS = ("passage", "context", "document", "source_passage")
"""If an eval takes text under one of these names, it gets the passage itself."""
_EXPECTED_FIELD = "expected"


def choose_drafted_fields(fields: list[CaseField], has_documents: bool) -> list[CaseField]:
    """Return the fields that the model writes. With documents, they include an expected answer, and not the passage."""
    if not has_documents:
        return fields
    drafted = [field for field in fields if not _takes_passage(field)]
    has_expected_answer = any(not field.is_input or field.name == _EXPECTED_FIELD for field in drafted)
    if not has_expected_answer:
        drafted.append(CaseField(_EXPECTED_FIELD, str, is_input=False))
    return drafted


def _takes_passage(field: CaseField) -> bool:
    return field.name in _PASSAGE_FIELDS and field.type is str


class Drafter:
    """Drafts cases, and keeps them in `drafts`. What it has drafted survives an interruption."""

    def __init__(
        self,
        session: ModelSession,
        resolved: ResolvedEval,
        subject: Subject,
        fields: list[CaseField],
        existing: Sequence[Case],
    ) -> None:
        """`fields` are all that the eval takes, and `existing` are its development cases."""
        self.drafts: list[Case] = []
        self.duplicate_count = 0
        self.problems: Counter[str] = Counter()
        """Why replies were unusable, with how often each reason occurred."""
        self.stopped = ""
        """Why no more calls could be made, if that happened."""

        self._session = session
        self._subject = subject
        self._fields = fields
        self._schema = build_case_schema(subject.fields)
        self._checker = BindingChecker(resolved)
        self._id_field = resolved.eval.cases.id or "id"
        self._existing = existing
        self._used_ids = {case.id for case in existing}
        self._seen = SeenInputs([field.name for field in fields if field.is_input])
        for case in existing:
            self._seen.add(case)

    def draft(self, assignments: Sequence[Assignment], progress: ProgressCallback) -> None:
        """Draft a case for each assignment. One whose draft is dropped is tried again, after all the others."""
        progress("Drafting cases", 0, len(assignments))
        pending = list(assignments)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            unfilled = []
            for start in range(0, len(pending), _BATCH_SIZE):
                unfilled += self._draft_batch(pending[start : start + _BATCH_SIZE], attempt)
                progress("Drafting cases", len(self.drafts), len(assignments))
                if self.stopped:
                    return
            pending = unfilled

    def _draft_batch(self, batch: list[Assignment], attempt: int) -> list[Assignment]:
        """Return the assignments that got no case."""
        requests = [build_case_prompt(self._subject, self._schema, each, attempt, self.drafts) for each in batch]
        unfilled = []
        for assignment, reply in zip(batch, self._session.map(self._ask, requests), strict=True):
            if isinstance(reply, UnusableReply):
                self.problems[str(reply)] += 1
                unfilled.append(assignment)
            elif isinstance(reply, Exception):
                self.stopped = str(reply)
            elif not self._keep_if_new_and_valid(self._build_case(reply, assignment)):
                unfilled.append(assignment)
        return unfilled

    def _ask(self, request: MaterialPrompt) -> Json | Exception:
        """An error is returned, so that the batch's other replies, which have been paid for, are not lost."""
        try:
            return self._session.ask_for_json(*request, self._schema, self._read_reply)
        except (Halted, OutsideError) as error:
            return error

    def _read_reply(self, reply: Json) -> Json:
        values = {field.name: reply[field.name] for field in self._subject.fields}
        for field in self._subject.fields:
            # An empty input is a fair test. An empty expected answer would let any output pass a `contains` check.
            if not field.is_input and isinstance(values[field.name], str) and not values[field.name].strip():
                raise ValueError(f'"{field.name}" is empty')
        return values

    def _build_case(self, values: Json, assignment: Assignment) -> Case:
        """Add the id, the passage, and the fields that say where the case came from."""
        passage = assignment.passage
        if passage:
            values = values | {field.name: passage.text for field in self._fields if _takes_passage(field)}
        # The dataset's own spelling of each name is used, so that the drafts can be added to it.
        known_names = self._existing[0].fields if self._existing else {}
        fields: dict[str, Any] = {self._id_field: f"generated-{digest(values)[:8]}"}
        fields |= {find_field(name, known_names) or name: value for name, value in values.items()}

        if passage:
            fields.setdefault("source_file", passage.file)
            fields.setdefault("source_passage", passage.text)
        fields.setdefault("tags", [MODEL_GENERATED, assignment.kind])
        fields["generated_for"] = assignment.dimensions
        fields["generated_by"] = self._session.model.name
        return Case(str(fields[self._id_field]), digest(values), fields)

    def _keep_if_new_and_valid(self, case: Case) -> bool:
        if case.id in self._used_ids or self._seen.has_near_duplicate(case):
            self.duplicate_count += 1
            return False
        try:
            self._checker.check(case)
        except UsageError as error:
            self.problems[str(error)] += 1
            return False
        self._used_ids.add(case.id)
        self._seen.add(case)
        self.drafts.append(case)
        return True
