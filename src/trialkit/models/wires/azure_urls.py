"""Azure serves OpenAI's formats, but a request names a deployment, which its owner may have called anything."""

import re
from urllib.parse import unquote, urlsplit

HOSTS = r".+\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)|azure-api\.net)"

_DEPLOYMENT = re.compile(r"/openai/deployments/([^/?]+)")


def read_deployment(url: str) -> str:
    """Return the deployment that a URL names, or "" if it names none."""
    match = _DEPLOYMENT.search(url)
    return unquote(match[1]) if match else ""


def is_azure_url(url: str) -> bool:
    """Return whether a URL is Azure's by its host or, behind a proxy, by its path."""
    return bool(read_deployment(url) or re.fullmatch(HOSTS, urlsplit(url).hostname or ""))
