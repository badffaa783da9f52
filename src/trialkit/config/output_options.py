"""The `outputs` setting and eval option: how recorded outputs are displayed, and the schemas that they must fit."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from trialkit.records.outputs import Align, Check, Format, Hide, Output
from trialkit.records.stars import DEFAULT_SCALE, MAX_SCALE, MIN_SCALE, draw_stars
from trialkit.values.json_schemas import BadSchema, describe_violation, make_validator
from trialkit.values.jsonable import to_text
from trialkit.values.record import Record
from trialkit.values.text import truncate

_DISPLAY_FIELDS = ("label", "format", "hide", "align", "digits", "unit", "scale")
_UNSET = ("", None)

_CURRENCY_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_CENT = Decimal("0.01")
_DECIMAL_TEXT = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,30})?")


class OutputOptions(Record, forbid_unknown_fields=True):
    """The options of one output or, under the name "*", of all outputs. An empty field is unset."""

    label: str = ""
    format: Format = ""
    hide: Hide = ""
    align: Align = ""
    digits: Annotated[int, msgspec.Meta(ge=0, le=20)] | None = None
    schema: Any = None
    """A JSON Schema, or a type that has one."""
    unit: str = ""
    scale: Annotated[int, msgspec.Meta(ge=MIN_SCALE, le=MAX_SCALE)] | None = None

    def __post_init__(self) -> None:
        if self.schema is not None:
            try:
                _make_validator(self.schema)
            except BadSchema as error:
                raise ValueError(f"not a JSON Schema: {error}") from None


OutputOptionsByName = Mapping[str, OutputOptions]


def _make_validator(schema: Any) -> Any:
    """Build a validator from a JSON Schema, a pydantic model, or any type that msgspec can describe."""
    if isinstance(schema, dict):
        return make_validator(schema)
    if hasattr(schema, "model_json_schema"):
        return make_validator(schema.model_json_schema())
    return make_validator(msgspec.json.schema(schema))


def declared_option(name: str, field: str, layers: tuple[OutputOptionsByName, ...]) -> Any:
    """Return one option of the output `name`, from the first layer that sets it.

    The layers are in order of precedence: the eval's options, then the config file's.
    """
    for layer in layers:
        for key in (name, "*"):
            if key not in layer:
                continue
            value = getattr(layer[key], field)
            if value not in _UNSET:
                return value
    return getattr(OutputOptions(), field)


def apply_output_options(outputs: Mapping[str, Output], *layers: OutputOptionsByName) -> dict[str, Output]:
    """Copy the declared display options into each output, so that a viewer needs no config. Its own options win."""
    if not any(layers):
        return dict(outputs)
    applied = {}
    for name, output in outputs.items():
        unset_fields = [field for field in _DISPLAY_FIELDS if getattr(output, field) in _UNSET]
        declared = {field: declared_option(name, field, layers) for field in unset_fields}
        applied[name] = replace(output, **declared)
    return applied


def schema_checks(outputs: Mapping[str, Output], *layers: OutputOptionsByName) -> list[Check]:
    """Return a failed check for each output that violates its schema. One that was never recorded counts as null."""
    names: list[str] = []
    for layer in layers:
        names.extend(name for name in layer if name != "*")
    names.extend(name for name in outputs if name != "*")

    failed = []
    for name in dict.fromkeys(names):
        schema = declared_option(name, "schema", layers)
        if schema is None:
            continue
        check_name = f'output "{name}" fits its schema'
        if name in outputs:
            violation = _find_violation(outputs[name].value, schema)
            if violation:
                failed.append(Check(check_name, False, violation))
        elif _find_violation(None, schema):
            failed.append(Check(check_name, False, "it was never recorded"))
    return failed


def _find_violation(value: Any, schema: Any) -> str:
    """Describe how the value violates the schema, or return "" if it fits."""
    try:
        violation = describe_violation(value, _make_validator(schema))
    except BadSchema as error:
        return str(error)
    return truncate(violation.removeprefix("$: "), 500)


def format_output(output: Output) -> str:
    """Format an output as unescaped text. A value that does not suit its format is shown as it is."""
    value = output.value
    if output.format == "json":
        return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    if value is None:
        return ""
    if isinstance(value, list) and (output.format or output.unit):
        separator = "\n\n" if output.format == "markdown" else ", "
        return separator.join(format_output(replace(output, value=item)) for item in value)
    if output.format == "currency" and isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value):
        return _format_currency(Decimal(value), output)  # A Decimal is stored as text.
    # A larger number could overflow a float while it is formatted.
    if type(value) not in (int, float) or abs(value) > 1e300:
        return to_text(value)
    if output.format == "currency":
        return _format_currency(Decimal(str(value)), output)
    if output.format == "stars":
        return draw_stars(value, output.scale or DEFAULT_SCALE)
    text = _format_number(value, output.format, output.digits)
    has_own_unit = output.format in ("percent", "duration")
    if output.unit and not has_own_unit:
        return f"{text} {output.unit}"
    return text


def _format_currency(amount: Decimal, output: Output) -> str:
    """Format an amount as `$1,250.50`, or as `1,250.50 CHF` for a currency that has no symbol here."""
    currency = output.unit or "$"
    decimals = output.digits
    if decimals is None:
        # An amount under a cent, such as the cost of a model call, must not look like nothing.
        decimals = min(1 - amount.adjusted(), 20) if 0 < abs(amount) < _CENT else 2
    sign = "-" if amount < 0 else ""
    digits = f"{abs(amount):,.{decimals}f}"
    symbol = _CURRENCY_SYMBOLS.get(currency.upper(), currency)
    if symbol[-1].isalpha():
        return f"{sign}{digits} {symbol}"
    return f"{sign}{symbol}{digits}"


def _format_number(number: float, format: str, digits: int | None) -> str:
    if format == "percent":
        decimals = 1 if digits is None else digits
        return f"{number:.{decimals}%}"
    if format == "duration":
        return format_duration(number)
    if digits is not None:
        return f"{number:,.{digits}f}"
    if format == "number":
        return f"{number:,}" if isinstance(number, int) else f"{number:,.10g}"
    return to_text(number)


def format_duration(seconds: float) -> str:
    """Format a duration as `12 ms`, `3.4 s`, `2 min 05 s` or `1 h 02 min`."""
    # Each limit is where rounding would carry into the next unit, as in "1000 ms" or "60.0 s".
    if abs(seconds) < 0.001:
        return f"{seconds * 1000:.2f} ms"
    if abs(seconds) < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        minutes, whole_seconds = divmod(round(seconds), 60)
        return f"{minutes} min {whole_seconds:02} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min"
