"""What the model is asked when it drafts cases. These prompts are in cache keys: do not reword them."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from trialkit.generation.assignments import KINDS, Assignment, Dimensions
from trialkit.generation.case_shape import CaseField
from trialkit.generation.passages import Passage
from trialkit.models.material import MaterialPrompt, build_material_prompt, list_schema, object_schema, text_schema
from trialkit.records.cases import Case
from trialkit.runs.model_session import ModelSession
from trialkit.values.json_data import Json
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate

_MAX_DIMENSIONS = 4
_MAX_VALUES = 6
_PASSAGES_SHOWN = 5
_DRAFTS_SHOWN = 15

_ROLE = "You are writing test cases for an AI system."
_DIMENSIONS_TASK = (
    f"{_ROLE} Name two to {_MAX_DIMENSIONS} dimensions along which its real inputs differ, such as the user's goal or "
    f"expertise, with two to {_MAX_VALUES} short values for each. Any value of one must go with any value of another."
)
_ANY_PASSAGE = " Each case will be about one passage of a document, so every value must suit any passage."
_DIMENSIONS_REPLY = '"dimensions", a list of objects, each with a "name" and a list of "values"'
_CASE_TASK = (
    f"{_ROLE} Write one new case that follows the assignment. Give the fields the format that they have in any "
    "examples, but do not repeat an example or a case that is already written. What is expected of the system must "
    "be correct, even if the case is awkward or adversarial."
)
_FROM_PASSAGE = (
    " The case must be about the passage, and must make sense to someone who has not seen it. Take the expected "
    "answer from the passage alone."
)


class Subject(NamedTuple):
    """What the model is told about the eval."""

    description: str
    fields: list[CaseField]
    """The fields that the model writes."""
    examples: list[Case]


def propose_dimensions(session: ModelSession, subject: Subject, passages: Sequence[Passage]) -> Dimensions:
    """Ask the model how the cases should differ from each other."""
    material = _describe_subject(subject)
    material["passages"] = "\n".join(truncate(passage.text, 300) for passage in passages[:_PASSAGES_SHOWN])
    task = _DIMENSIONS_TASK
    if passages:
        task += _ANY_PASSAGE
    request = build_material_prompt(task, material, _DIMENSIONS_REPLY)
    dimension = object_schema(name=text_schema(), values=list_schema(text_schema()))
    return session.ask_for_json(*request, object_schema(dimensions=list_schema(dimension)), _read_dimensions)


def _read_dimensions(reply: Json) -> Dimensions:
    dimensions = {}
    for dimension in reply["dimensions"]:
        name = truncate(dimension["name"], 40)
        values = list(dict.fromkeys(truncate(value, 80) for value in dimension["values"] if value.strip()))
        if name and len(values) >= 2:
            dimensions[name] = values[:_MAX_VALUES]
    if not dimensions:
        raise ValueError("it has no dimension with two different values")
    return dict(islice(dimensions.items(), _MAX_DIMENSIONS))


def build_case_prompt(
    subject: Subject, schema: Json, assignment: Assignment, attempt: int, drafts: Sequence[Case]
) -> MaterialPrompt:
    """Return the request for one case. It shows the latest `drafts`, so that the model writes something else."""
    # The numbers make each request different, so that each has its own place in the cache.
    lines = [f"Case {assignment.number}, attempt {attempt}: {KINDS[assignment.kind]}."]
    lines += [f"{name}: {value}" for name, value in assignment.dimensions.items()]
    input_names = [field.name for field in subject.fields if field.is_input]
    written = [
        truncate(" | ".join(to_text(case.get(name)) for name in input_names), 150) for case in drafts[-_DRAFTS_SHOWN:]
    ]

    material = _describe_subject(subject)
    material["already-written"] = "\n".join(written)
    task = _CASE_TASK
    if assignment.passage:
        material["passage"] = assignment.passage.text
        task += _FROM_PASSAGE
    material["assignment"] = "\n".join(lines)
    return build_material_prompt(task, material, f"the case's fields, as in this JSON Schema: {to_text(schema)}")


def _describe_subject(subject: Subject) -> dict[str, str]:
    field_lines = []
    for field in subject.fields:
        use = "given to the system" if field.is_input else "used to check the system's output"
        field_lines.append(f"{field.name}: {use}")
    examples = [{field.name: case.get(field.name) for field in subject.fields} for case in subject.examples]
    return {
        "description": subject.description,
        "fields": "\n".join(field_lines),
        "examples": "\n".join(truncate(to_text(example), 2000) for example in examples),
    }
