"""Renders pages with Jinja. Every value is HTML-escaped: only rendered Markdown and charts are inserted as markup."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from trialkit.pages.filters import FILTERS
from trialkit.pages.site import Page, Site
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.text import escape_control_codes
from trialkit.views.numbers import format_interval


@cache
def read_asset(name: str) -> str:
    """Return "app.css" or "app.js": that file in `static/`, followed by all the others there of the same type."""
    folder = files("trialkit.pages") / "static"
    extension = name.removeprefix("app")
    other_names = sorted(file.name for file in folder.iterdir() if file.name.endswith(extension) and file.name != name)
    return "\n".join((folder / part).read_text(encoding="utf-8") for part in [name, *other_names])


def render_content(site: Site, page: Page) -> Markup:
    """Render the part of a page that goes inside `<main>`."""
    template = _environment().get_template(page.template)
    return Markup(template.render(page.context, site=site, url=site.url))


def render_document(
    site: Site,
    page: Page,
    path: str,
    *,
    version: str | None = None,
    policy: str | None = None,
    inline: dict[str, str] | None = None,
) -> str:
    """Render a complete HTML document.

    A served page passes `version`, which app.js polls for changes. An export passes `policy`, its
    Content-Security-Policy. A single-file export also passes the `style`, `script` and `pages` to embed, as `inline`.
    """
    content = render_content(site, page)
    template = _environment().get_template("document.html")
    return template.render(
        site=site,
        url=site.url,
        title=page.title,
        path=path,
        content=content,
        version=version,
        policy=policy,
        inline=inline,
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("trialkit.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_prepare_output,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(FILTERS)
    environment.globals.update(STATUSES=TRIAL_STATUSES, format_interval=format_interval)
    return environment


def _prepare_output(value: Any) -> Any:
    """Jinja calls this on every `{{ value }}`. None prints as nothing, and control characters are made harmless."""
    if value is None:
        return ""
    if type(value) is str:  # `Markup` is a subclass of `str`, and must stay as it is.
        return escape_control_codes(value)
    return value
