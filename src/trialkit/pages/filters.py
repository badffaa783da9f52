"""The Jinja filters that the templates use to format values."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec
from markdown_it import MarkdownIt
from markupsafe import Markup

from trialkit.config.output_options import format_duration, format_output
from trialkit.pages.long_text import fold_text, has_traceback
from trialkit.records.cases import Case, format_variant
from trialkit.records.reviews import is_disputed
from trialkit.records.usage import Spend
from trialkit.values.jsonable import to_text
from trialkit.values.short_names import shorten_names
from trialkit.values.text import escape_control_codes, format_score, pluralize, truncate, truncate_middle
from trialkit.views.case_names import shorten_case_ids
from trialkit.views.numbers import format_change, format_measure_name, format_number
from trialkit.views.reviews import format_review_grade, list_review_history
from trialkit.views.run_summary import describe_tokens
from trialkit.views.variant_names import shorten_variant

MAX_MARKDOWN_CHARACTERS = 50_000
"""The most of one value that is rendered as Markdown. The page has all of it as plain text."""

_MAX_SINGLE_LINE_JSON = 60
_WORDS_IN_A_SENTENCE = 4

# This matches a heading, a list item, a code fence or a table row at the start of a line, or bold text anywhere.
_MARKDOWN_SYNTAX = re.compile(r"^(#+ |[-*] |\d+\. |```|\|)|\*\*\w", re.MULTILINE)


@cache
def _markdown_parser() -> MarkdownIt:
    """Return a parser that allows no raw HTML, no images and no `javascript:` links."""
    return MarkdownIt("js-default").disable("image")


def render_markdown(value: Any) -> Markup:
    text = truncate_middle(to_text(value), MAX_MARKDOWN_CHARACTERS)
    return Markup(_markdown_parser().render(escape_control_codes(text)))


def looks_like_markdown(text: str) -> bool:
    return bool(_MARKDOWN_SYNTAX.search(text[:5000]))


def format_value(value: Any) -> str:
    """Return a string as it is, and any other value as JSON, which is indented unless it is short."""
    text = to_text(value)
    if not isinstance(value, str) and len(text) > _MAX_SINGLE_LINE_JSON:
        text = msgspec.json.format(text, indent=2)
    return text


def format_one_line(value: Any, width: int = 80) -> str:
    return truncate(to_text(value), width)


def format_optional_duration(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(seconds)


def format_token_counts(spend: Spend) -> str:
    """Format the tokens in and out for a column, as `1,200 → 35`. A sum that leaves out some calls starts with ≥."""
    if spend.uncounted_calls == spend.usage.calls:
        return "unknown"
    counts = f"{spend.usage.input_tokens:,} → {spend.usage.output_tokens:,}"
    return f"≥ {counts}" if spend.uncounted_calls else counts


def preview_case(case: Case) -> str:
    """Return the text of the case's first field that looks like a sentence. That is usually the input."""
    values = [value for name, value in case.fields.items() if name.lower() != "id"]

    def preference(value: Any) -> tuple[bool, int]:
        is_string = isinstance(value, str)
        word_count = len(str(value)[:200].split())
        return is_string, min(word_count, _WORDS_IN_A_SENTENCE)

    return to_text(max(values, key=preference, default=""))


def first_or_none(items: Iterable[Any]) -> Any:
    """Return the first item, or None. Jinja's own `first` gives an undefined value, which is an error here."""
    return next(iter(items), None)


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


FILTERS: dict[str, Callable[..., Any]] = {
    "case_preview": preview_case,
    "commas": "{:,}".format,
    "counted": pluralize,
    "datetime": to_datetime,
    "difference": format_change,
    "duration": format_optional_duration,
    "first": first_or_none,
    "fold_text": fold_text,
    "has_traceback": has_traceback,
    "is_too_long_for_markdown": lambda text: len(text) > MAX_MARKDOWN_CHARACTERS,
    "is_disputed": is_disputed,
    "looks_like_markdown": looks_like_markdown,
    "markdown": render_markdown,
    "measure_label": format_measure_name,
    "number": format_number,
    "one_line": format_one_line,
    "output_text": format_output,
    "pretty": format_value,
    "score": format_score,
    "short_case_ids": shorten_case_ids,
    "short_names": shorten_names,
    "short_variant": shorten_variant,
    "text": to_text,
    "token_counts": format_token_counts,
    "review_grade": format_review_grade,
    "review_history": list_review_history,
    "tokens": describe_tokens,
    "variant_text": format_variant,
}
