"""Templates. Everything is escaped, and only Markdown and charts become markup."""

import re
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from trialkit.core.cases import variant_text
from trialkit.core.columns import duration_text, output_text
from trialkit.core.text import clip, clip_middle, counted, inert
from trialkit.core.trials import STATUSES
from trialkit.core.values import text_of
from trialkit.formats import report
from trialkit.pages.listing import gist
from trialkit.pages.site import Page, Site

MOST_CHARACTERS = 50_000
"""Of one value on a page. `trialkit show` gives the rest."""


@cache
def asset(name: str) -> str:
    return (files("trialkit.pages") / "static" / name).read_text(encoding="utf-8")


@cache
def _markdown() -> MarkdownIt:
    """With no raw HTML and no images. Its links may not be `javascript:`."""
    return MarkdownIt("js-default").disable("image")


def markdown(text: Any) -> Markup:
    return Markup(_markdown().render(inert(clip_middle(text_of(text), MOST_CHARACTERS))))


def pretty(value: Any, most: int | None = None) -> str:
    """Text as it is, and the rest as JSON, on one line if it is short."""
    text = text_of(value)
    if len(text) > 60 and not isinstance(value, str):
        text = msgspec.json.format(text, indent=2)
    return clip_middle(text, most or MOST_CHARACTERS)


def _shown(value: Any) -> Any:
    return "" if value is None else inert(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    made = Environment(
        loader=PackageLoader("trialkit.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {
        "markdown": markdown,
        "is_markdown": lambda text: bool(re.search(r"^(#+ |[-*] |\d+\. |```|\|)|\*\*\w", text[:5000], re.MULTILINE)),
        "gist": gist,
        "first": lambda items: next(iter(items), None),
        "step": report.step,
        "pretty": pretty,
        "line": lambda value, width=80: clip(text_of(value), width),
        "variant": variant_text,
        "duration": lambda seconds: "" if seconds is None else duration_text(seconds),
        "output": output_text,
        "counted": counted,
        "commas": "{:,}".format,
        "number": report.number,
        "measure": report.measure_text,
        "moment": lambda seconds: datetime.fromtimestamp(seconds, UTC),
    }
    made.globals |= {"STATUSES": STATUSES, "span": report.span}
    return made


def content(site: Site, page: Page) -> Markup:
    """What goes inside `<main>`."""
    return Markup(_environment().get_template(page.template).render(page.context, site=site, url=site.url))


def document(site: Site, page: Page, path: str, **parts: Any) -> str:
    """The whole page. `parts` has a served page's `version`, or a copy's `policy` and what it holds `inline`."""
    context = {"site": site, "url": site.url, "title": page.title, "path": path, "main": content(site, page)}
    return _environment().get_template("document.html").render(context | {"inline": None, "policy": None} | parts)
