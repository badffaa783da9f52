"""How recorded outputs are shown, and what they must hold: the `outputs` setting and eval option."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from trialkit.records.outputs import Align, Check, Format, Hide, Output
from trialkit.values.json_schemas import BadSchema, describe_violation, make_validator
from trialkit.values.jsonable import to_text
from trialkit.values.record import Record
from trialkit.values.text import truncate

_LOOKS = ("label", "format", "hide", "align", "digits")


class OutputOptions(Record, forbid_unknown_fields=True):
    """What is declared of one output or, under the name "*", of all. An empty field is left to the layer below."""

    label: str = ""
    format: Format = ""
    hide: Hide = ""
    align: Align = ""
    digits: Annotated[int, msgspec.Meta(ge=0, le=20)] | None = None
    schema: Any = None
    """A JSON Schema, or a type that has one."""

    def __post_init__(self) -> None:
        if self.schema is not None:
            try:
                _validator(self.schema)
            except BadSchema as error:
                raise ValueError(f"not a JSON Schema: {error}") from None


OutputOptionsByName = Mapping[str, OutputOptions]


def _validator(schema: Any) -> Any:
    if not isinstance(schema, dict):
        schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else msgspec.json.schema(schema)
    return make_validator(schema)


def declared_option(name: str, field: str, layers: tuple[OutputOptionsByName, ...]) -> Any:
    values = (getattr(layer[key], field) for layer in layers for key in (name, "*") if key in layer)
    return next((value for value in values if value not in ("", None)), getattr(OutputOptions(), field))


def apply_output_options(outputs: Mapping[str, Output], *layers: OutputOptionsByName) -> dict[str, Output]:
    """Fill in what each output left unsaid from the first layer that says it, so that a viewer needs no config."""
    return {
        name: replace(
            output, **{f: declared_option(name, f, layers) for f in _LOOKS if getattr(output, f) in ("", None)}
        )
        for name, output in outputs.items()
    }


def schema_checks(outputs: Mapping[str, Output], *layers: OutputOptionsByName) -> list[Check]:
    """A failed check for each output that breaks its schema. One that was never recorded counts as null."""
    failed = []
    for name in dict.fromkeys(name for names in (*layers, outputs) for name in names if name != "*"):
        if (schema := declared_option(name, "schema", layers)) is not None:
            problem = _misfit(outputs[name].value if name in outputs else None, schema)
            if problem:
                reason = problem if name in outputs else "it was never recorded"
                failed.append(Check(f'output "{name}" fits its schema', False, reason))
    return failed


def _misfit(value: Any, schema: Any) -> str:
    try:
        return truncate(describe_violation(value, _validator(schema)).removeprefix("$: "), 500)
    except BadSchema as error:
        return str(error)


def format_output(output: Output) -> str:
    """An output for a person, as text that is not yet escaped. A value unfit for its format stands as it is."""
    value, format, digits = output.value, output.format, output.digits
    if format == "json":
        return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    if value is None:
        return ""
    if isinstance(value, list) and format:
        return ("\n\n" if format == "markdown" else ", ").join(format_output(replace(output, value=v)) for v in value)
    if type(value) not in (int, float) or abs(value) > 1e300:
        return to_text(value)
    if format == "percent":
        return f"{value:.{1 if digits is None else digits}%}"
    if format == "duration":
        return format_duration(value)
    if format == "stars" and 0 <= value <= 5:
        return ("★" * int(value + 0.5)).ljust(5, "☆") + (f" {value:g}" if value % 1 else "")
    if digits is not None:
        return f"{value:,.{digits}f}"
    if format == "number":
        return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"
    return to_text(value)


def format_duration(seconds: float) -> str:
    """`12 ms`, `3.4 s`, `2 min 05 s`, `1 h 02 min`."""
    if abs(seconds) < 0.9995:
        return f"{seconds * 1000:.{0 if abs(seconds) >= 0.001 else 2}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{} h {:02} min".format(*divmod(round(seconds / 60), 60))
