"""Reads values from a URL's query string. A missing or malformed value is treated as not given."""

from collections.abc import Mapping

Query = Mapping[str, str]

ROWS_PER_PAGE = 50


def get_int(query: Query, key: str, below: int = 10**9) -> int | None:
    """Return the parameter if it is an integer that is at least 0 and less than `below`, or else None."""
    try:
        number = int(query[key])
    except (KeyError, ValueError):
        return None
    return number if 0 <= number < below else None


def get_page_number(query: Query) -> int:
    """Return which page of a long list was requested, counting from 0."""
    return get_int(query, "page") or 0


def page_range(page: int, total: int) -> range:
    """Return the indexes of the rows on one page of a table that has `total` rows."""
    start = page * ROWS_PER_PAGE
    return range(start, min(start + ROWS_PER_PAGE, total))
