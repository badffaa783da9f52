"""Reads the numbers and dates that spreadsheets write, such as `1.250,5` and `31 Jan 2024`.

Text is read only if it can mean one thing. Otherwise the error names each reading.
"""

import dataclasses
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from trialkit.values.convert import convert
from trialkit.values.literals import parse_container

_CELL_TYPES = (int, float, Decimal, date, datetime)
_MAX_CELL_LENGTH = 100
"""Longer text is not a number or a date that a spreadsheet wrote."""

_FULL_WIDTH_TO_ASCII = str.maketrans("０１２３４５６７８９．，－／", "0123456789.,-/")

_NUMBER_LOCALES = ("en_US", "de_DE", "en_IN")
"""One locale for each notation: 1,250.5 and 1.250,5 and 1,25,000.5."""
_SPACE_OR_APOSTROPHE = re.compile(r"[\s'’]")
"""These can only separate thousands, as in 1 250,5 and 1'250.5."""
_NUMBER = re.compile(r"(?P<sign>[-−+]?)(?P<digits>[0-9][0-9.,'’\s]*)(?P<exponent>[eE][-+]?[0-9]{1,3})?")
_ACCOUNTING_NEGATIVE = re.compile(r"\(([^-−+]+)\)|([^-−+]+)-")
"""Accounts write -5 as (5) or as 5-."""
_THOUSANDS_OR_WHOLE_NUMBER = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}\.000\s*")

_TWO_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))
"""dateutil fills in the missing parts of a date from a default. So only a complete date is the same with both."""
_NAMED_ZONE_WITH_OFFSET = re.compile(r"(GMT|UTC)\s*[-+]")
"""dateutil reads "GMT+3" as POSIX does, which is the opposite of what people mean."""


def convert_cell(data: Any, annotation: Any) -> Any:
    """Convert a case's field as `convert` does, and also read a spreadsheet's numbers and dates. Raises ValueError."""
    if isinstance(data, str) and _THOUSANDS_OR_WHOLE_NUMBER.fullmatch(data):
        allowed_types = _allowed_types(annotation)
        if int in allowed_types and not {str, float}.intersection(allowed_types):
            raise _ambiguous_number({Decimal(data), Decimal(data) * 1000})  # `convert` would take "2.000" for 2.
    try:
        return convert(data, annotation)
    except ValueError:
        rewritten = _rewrite(data, annotation)
    return convert(rewritten, annotation)


def _allowed_types(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _allowed_types(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [allowed for member in get_args(annotation) for allowed in _allowed_types(member)]
    return [annotation]


def _rewrite(data: Any, annotation: Any) -> Any:
    """Return the data with its numbers and dates in the standard notation, wherever the annotation asks for one."""
    with suppress(ValueError):
        convert(data, annotation)
        return data

    allowed_types = _allowed_types(annotation)
    if isinstance(data, str):
        if any(allowed in _CELL_TYPES for allowed in allowed_types):
            return _rewrite_text(data, allowed_types)
        data = parse_container(data) or data

    for allowed in allowed_types:
        if isinstance(data, list) and get_origin(allowed) in (list, set, frozenset):
            return [_rewrite(item, get_args(allowed)[0]) for item in data]
        if isinstance(data, dict) and _is_record_class(allowed):
            return _rewrite_fields(data, allowed)
    return data


def _is_record_class(annotation: Any) -> bool:
    if not isinstance(annotation, type):
        return False
    if dataclasses.is_dataclass(annotation) or is_typeddict(annotation):
        return True
    return issubclass(annotation, msgspec.Struct) or hasattr(annotation, "model_validate")


def _rewrite_fields(fields: dict[str, Any], record_class: type) -> dict[str, Any]:
    try:
        annotations = get_type_hints(record_class)
    except NameError:  # An annotation names something that does not exist at run time.
        return fields
    rewritten = {}
    for name, value in fields.items():
        try:
            rewritten[name] = _rewrite(value, annotations.get(name, Any))
        except ValueError as error:
            raise ValueError(f'in "{name}", {error}') from None
    return rewritten


def _rewrite_text(text: str, allowed_types: list[Any]) -> str:
    if len(text) > _MAX_CELL_LENGTH:
        return text
    if not text.strip():
        raise ValueError("it is empty. Fill it in, or add `| None` to the annotation")
    text = text.translate(_FULL_WIDTH_TO_ASCII)
    wants_fraction = float in allowed_types or Decimal in allowed_types
    wants_date = date in allowed_types or datetime in allowed_types
    if wants_fraction or int in allowed_types:
        number = _read_number(text.strip(), whole=not wants_fraction)
        if number is not None:
            return f"{number:f}"
        if not wants_date:
            example = "a number, such as 1250.5" if wants_fraction else "a whole number, such as 1250"
            raise ValueError(f"write {example}, with no unit or symbol")

    moment = _read_datetime(text.strip())
    if datetime in allowed_types:
        return moment.isoformat()
    if moment.time() != time():
        raise ValueError(f"it has a time of day. Write {moment.date()}, or annotate it as datetime")
    return moment.date().isoformat()


def _read_number(text: str, whole: bool) -> Decimal | None:
    """Return the number, or None if the text is not one. With `whole`, readings that have a fraction do not count."""
    from babel.numbers import NumberFormatError, get_group_symbol, parse_decimal

    negative = _ACCOUNTING_NEGATIVE.fullmatch(text)
    if negative:
        text = f"-{negative[1] or negative[2]}"
    match = _NUMBER.fullmatch(text)
    if match is None:
        return None
    readings = set()
    for locale in _NUMBER_LOCALES:
        digits = match["digits"]
        group_symbol = get_group_symbol(locale)
        if _SPACE_OR_APOSTROPHE.search(digits):
            if group_symbol in digits:
                continue  # A number has only one kind of thousands separator.
            digits = _SPACE_OR_APOSTROPHE.sub(group_symbol, digits)
        with suppress(NumberFormatError, ArithmeticError):
            readings.add(parse_decimal(digits, locale, strict=True))

    if match["exponent"]:
        readings = {reading.scaleb(int(match["exponent"][1:])) for reading in readings}
    if match["sign"] in ("-", "−"):
        readings = {reading.copy_negate() for reading in readings}
    if whole:
        readings = {reading for reading in readings if _is_written_as_whole(reading)}
    if len(readings) > 1:
        raise _ambiguous_number(readings)
    return readings.pop() if readings else None


def _is_written_as_whole(number: Decimal) -> bool:
    """A whole number may be written as 12,00. But in 12,000 the three zeros are thousands."""
    return number == number.to_integral_value() and number.as_tuple().exponent != -3


def _ambiguous_number(readings: set[Decimal]) -> ValueError:
    spellings = [f"{reading.normalize():f}" for reading in sorted(readings, key=abs, reverse=True)]
    return ValueError(f"it could mean {' or '.join(spellings)}. Write the one that you mean, in that form")


def _read_datetime(text: str) -> datetime:
    """Return the only date and time that the text can mean, or raise ValueError."""
    starts_with_year = re.match(r"\D*\d{4}", text)
    if starts_with_year:  # The month always follows a leading year.
        readings = _parse_complete_date(text, year_first=True)
    else:
        readings = _parse_complete_date(text) | _parse_complete_date(text, day_first=True)
    if not readings:
        raise ValueError("write a full date, such as 2024-01-31 or 2024-01-31 14:30:00+01:00")

    has_short_year = any(f"{reading.year:04}" not in text for reading in readings)
    if has_short_year:
        readings |= _parse_complete_date(text, year_first=True)
    spellings = [_spell_date(reading) for reading in sorted(readings)]
    if len(readings) > 1:
        raise ValueError(f"it could mean {' or '.join(spellings)}. Write the one that you mean, as YYYY-MM-DD")
    if has_short_year:
        raise ValueError(f"its century is not given. Write the year in full, as in {spellings[0]}")
    return readings.pop()


def _spell_date(moment: datetime) -> str:
    return f"{moment.date()} ({moment.day} {moment:%B})"


def _parse_complete_date(text: str, day_first: bool = False, year_first: bool = False) -> set[datetime]:
    """Return the text's one reading in this order of parts, or none if it lacks a day, a month or a year."""
    from dateutil.parser import parse

    if _NAMED_ZONE_WITH_OFFSET.search(text):
        return set()
    try:
        readings = {
            parse(text, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=_time_zone)
            for default in _TWO_DEFAULT_DATES
        }
    except (ValueError, ArithmeticError):
        return set()
    return readings if len(readings) == 1 else set()


def _time_zone(name: str | None, offset_seconds: int | None) -> timezone | None:
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name:
        raise ValueError(f"{name} may stand for several time zones")
    return None
