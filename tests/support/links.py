"""Follows the links of a dashboard, a report or a site in a browser, and checks each count against its list.

The pages' side of this: a list has one `data-total` element, and a `data-item` element for each of its items.
"""

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urldefrag, urlsplit
from urllib.request import url2pathname

_DESCRIBE = """(page, url) => ({
    title: page.title,
    total: page.querySelector("main [data-total]")?.dataset.total ?? null,
    items: page.querySelectorAll("main [data-item]:not([hidden])").length,
    links: [...page.querySelectorAll("a[href]:not(.skip, [hidden], [download], .markdown a)")].map((link) => ({
        href: link.getAttribute("href"),
        url: new URL(link.getAttribute("href"), url).href,
        text: link.textContent.trim().replace(/\\s+/g, " "),
        is_id: link.matches(".id, .mark, [href*='trials/'], [href^='trials-']"),
        is_next_page: link.matches(".pager [rel=next]"),
    })),
})"""
_FETCH = f"""async (url) => {{
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${{url}} gave ${{response.status}}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return ({_DESCRIBE})(page, response.url);
}}"""
_PARSE = f"([html, url]) => ({_DESCRIBE})(new DOMParser().parseFromString(html, 'text/html'), url)"
_CHANGE_FRAGMENT = f"""async (url) => {{
    if (url !== location.href) {{
        await new Promise((resolve, reject) => {{
            setTimeout(() => reject(new Error(`${{url}} did not open`)), 60_000);
            document.addEventListener("contentready", resolve, {{ once: true }});
            location.href = url;
        }});
    }}
    return ({_DESCRIBE})(document, url);
}}"""
_ERROR_TITLES = ("That did not work", "Not available")
_COUNT = re.compile(r"^\W?\s?(\d[\d,]*)(?: [a-z]|$)")


class Walk(NamedTuple):
    titles: dict
    """The title of each page that was opened, by its URL."""
    counts: list
    """The text of each link whose count was checked."""


def walk(page, start):
    """Follow every link of every page that has no query.

    Filters can be combined without end. So on a page that has a query, it follows the links that state a count, and
    those that lead to a new kind of page: a new path, or a new parameter.
    """
    page.goto(start)
    read = _choose_reader(page, start)
    pages = {start: read(start)}
    seen_kinds = set()
    counts = []
    queue = deque([start])
    while queue:
        url = queue.popleft()
        for link in pages[url]["links"]:
            place = f"{link['text']!r} on {url} leads to {link['url']}"
            assert link["href"], place
            target = _without_list_filters(link["url"])
            count = None if link["is_id"] else _COUNT.match(link["text"])
            new_kinds = _kinds_of(target) - seen_kinds
            if "?" in url and not count and not new_kinds:
                continue
            if target not in pages:
                pages[target] = read(target)
                assert not pages[target]["title"].startswith(_ERROR_TITLES), place
            if new_kinds:
                seen_kinds |= new_kinds
                queue.append(target)
            if count:
                assert _count_items(read, pages, target) == int(count[1].replace(",", "")), place
                counts.append(link["text"])
    return Walk({url: each["title"] for url, each in pages.items()}, counts)


def _choose_reader(page, start):
    def open_file(url):
        if "?" not in url:  # No script changes such a page, and parsing it is quicker than opening it.
            return page.evaluate(_PARSE, [Path(url2pathname(urlsplit(url).path)).read_text(encoding="utf-8"), url])
        page.goto(url)
        return page.evaluate(f"({_DESCRIBE})(document, location.href)")

    if start.startswith("http:"):
        return lambda url: page.evaluate(_FETCH, url)
    if not page.locator("#pages").count():
        return open_file

    names = set(page.evaluate("decompressPages(find('#pages')).then(Object.keys)"))
    first_title = page.title()

    def open_fragment(url):
        # A report shows its first page for a name that it does not have.
        name = urldefrag(url).fragment
        is_first_page = not name or name == "/leaderboard" or name == "/runs/" + first_title.split()[1]
        is_filtered_in_browser = re.search("/(trials|cases)", name) and name.partition("?")[0] in names
        assert name in names or is_first_page or is_filtered_in_browser, f"the report has no page {name}"
        return page.evaluate(_CHANGE_FRAGMENT, url)

    return open_fragment


def _count_items(read, pages, url):
    """Count a list's items over all its pages, and check the total that it states."""
    total = pages[url]["total"]
    assert total is not None, f"{url} is not a list"
    items = 0
    page_url = url
    while page_url:
        if page_url not in pages:
            pages[page_url] = read(page_url)
        items += pages[page_url]["items"]
        page_url = next((link["url"] for link in pages[page_url]["links"] if link["is_next_page"]), None)
    assert items == int(total), f"{url} says {total} and lists {items}"
    return items


def _kinds_of(url):
    """An eval's page is named by its query, so each is a kind of its own."""
    address, _, query = url.partition("?")
    if address.endswith("/eval"):
        return {url}
    return {(address, name) for name, _ in parse_qsl(query)} or {address}


def _without_list_filters(url):
    """A trial's page is the same from any list, apart from its neighbours, so it is opened only once."""
    address = url.partition("?")[0]
    return address if re.search(r"/trials[/-]\w+(\.html)?$", address) else url
