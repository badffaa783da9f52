"""Builds the request of an `http` provider from its templates."""

import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin

from trialkit.promptfoo.js_values import parse_json, stringify, to_string
from trialkit.promptfoo.positions import map_strings
from trialkit.promptfoo.templates.rendering import render, render_strings
from trialkit.values.json_data import Json

AUTH_TYPES = ("bearer", "basic", "api_key")

_REQUEST_LINE = re.compile(r"(?P<method>[A-Z]+) (?P<target>.+) HTTP/[\d.]+", re.IGNORECASE)


class HttpRequest(NamedTuple):
    """A request that is ready to send."""

    method: str
    url: str
    headers: dict[str, str]
    """The names are in lower case."""
    body: str | None


def build_request(url: str, config: Json, variables: Json, prompt: Any, env: Mapping[str, str]) -> HttpRequest:
    """`prompt` is the result of `transformRequest`. Only the body gets it: the rest get the prompt in `variables`."""
    if config.get("request"):
        request = _build_raw_request(url, config, variables | {"prompt": prompt}, env)
    else:
        method = render(config.get("method", "GET"), variables, env).upper()
        headers = _default_headers(config) | _render_fields(config.get("headers", {}), variables, env, lower_case=True)
        body = None
        if method != "GET":
            is_json = "application/json" in headers.get("content-type", "")
            body = _build_body(config.get("body"), is_json, variables | {"prompt": prompt}, env)
        query = _render_fields(config.get("queryParams", {}), variables, env, lower_case=False)
        request = HttpRequest(method, _add_query(render(url, variables, env), query), headers, body)
    return _authorize(request, render_strings(config.get("auth", {}), variables, env))


def _default_headers(config: Json) -> dict[str, str]:
    if config.get("method") == "GET" or config.get("body") is None:
        return {}
    if isinstance(config["body"], str):
        return {"content-type": "application/x-www-form-urlencoded"}
    return {"content-type": "application/json"}


def _render_fields(fields: Json, variables: Json, env: Mapping[str, str], lower_case: bool) -> dict[str, str]:
    rendered = {}
    for name, value in fields.items():
        rendered[name.lower() if lower_case else name] = render(to_string(value), variables, env).strip("\r\n")
    return rendered


def _add_query(url: str, query: dict[str, str]) -> str:
    if not query:
        return url
    return url + ("&" if "?" in url else "?") + urlencode(query)


def _build_body(template: Any, is_json: bool, variables: Json, env: Mapping[str, str]) -> str | None:
    if not is_json:
        if isinstance(template, dict | list):
            raise ValueError("the body is a mapping or a list, so its Content-Type must be application/json")
        return None if template is None else render(template, variables, env).strip()

    if isinstance(template, str):
        with suppress(ValueError):
            template = parse_json(template)
    if isinstance(variables["prompt"], dict):  # `transformRequest` gave fields of the body.
        return stringify((template if isinstance(template, dict) else {}) | variables["prompt"])
    if template is None:
        return None
    if isinstance(template, str):
        return _render_json_text(template, variables, env)
    rendered = render_strings(template, variables, env)
    return stringify(map_strings(rendered, lambda text, _: _parse_if_container(text)))


def _render_json_text(template: str, variables: Json, env: Mapping[str, str]) -> str:
    """Render a template that is JSON only once it is rendered. Variables are escaped if they would break it."""
    text = render(template, variables, env)
    with suppress(ValueError):
        return stringify(parse_json(text))
    with suppress(ValueError):
        return stringify(parse_json(render(template, _escape_for_json(variables), env)))
    return text


def _parse_if_container(text: str) -> Any:
    """This is how `messages: "{{prompt}}"` sends a list."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return parse_json(text)
    return text


def _escape_for_json(variables: Json) -> Json:
    return {name: stringify(value)[1:-1] if isinstance(value, str) else value for name, value in variables.items()}


def _build_raw_request(url: str, config: Json, variables: Json, env: Mapping[str, str]) -> HttpRequest:
    """The option `request` holds a whole request, as it is written on the wire."""
    text = render(config["request"], _escape_for_json(variables), env).strip().replace("\r\n", "\n")
    head, _, body = text.partition("\n\n")
    first_line, *header_lines = head.split("\n")
    start = _REQUEST_LINE.fullmatch(first_line.strip())
    headers = {}
    for line in header_lines:
        name, _, value = line.partition(":")
        headers[name.strip().lower()] = value.strip()
    if start is None or "host" not in headers:
        raise ValueError('a raw request needs a first line such as "POST /chat HTTP/1.1", and a Host header')

    headers.pop("content-length", None)
    scheme = "https" if url.startswith("https") or config.get("useHttps") else "http"
    target = urljoin(f"{scheme}://{headers.pop('host')}", start["target"])
    return HttpRequest(start["method"], target, headers, body.strip().replace("\n", "\r\n") or None)


def _authorize(request: HttpRequest, auth: Json) -> HttpRequest:
    match auth:
        case {"type": "bearer", "token": token}:
            request.headers["authorization"] = f"Bearer {token}"
        case {"type": "basic", "username": username, "password": password}:
            request.headers["authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()
        case {"type": "api_key", "placement": "query", "keyName": name, "value": value}:
            return request._replace(url=_add_query(request.url, {name: value}))
        case {"type": "api_key", "keyName": name, "value": value}:
            request.headers[name.lower()] = to_string(value)
        case {"type": kind}:
            raise ValueError(f'"auth" of the type "{kind}" lacks one of its fields')
    return request
