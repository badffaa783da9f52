"""Rebuilds a request's URL from the parts that low-level HTTP libraries keep separately."""

from urllib.parse import unquote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def build_url(scheme: str, host: str, port: int | None, target: str) -> str:
    """Return the full URL. `target` is what the request line names, which is usually a path and a query."""
    if not target.startswith("/"):  # A request to a proxy names the whole URL.
        return target
    if ":" in host:  # An IPv6 address.
        host = f"[{host}]"
    if port not in (None, _DEFAULT_PORTS.get(scheme)):
        host = f"{host}:{port}"
    return f"{scheme}://{host}{target}"


def decode_path(url: str) -> str:
    """Return the path of a URL or of a request's target, without its percent-encoding."""
    try:
        return unquote(urlsplit(url).path)
    except ValueError:  # The app's library reports a bad URL itself.
        return ""
