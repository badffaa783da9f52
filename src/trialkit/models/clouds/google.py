"""Vertex AI: google-auth gets a token from the Application Default Credentials."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from trialkit.errors import UsageError
from trialkit.models.clouds.cloud import list_variables

HOSTS = r"([a-z0-9-]+-)?aiplatform\.([a-z]+\.rep\.)?googleapis\.com"

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_MULTI_REGIONS = ("us", "eu")


class Google:
    """Implements `Cloud`."""

    extra = "vertex"
    sign_in_hint = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"

    def default_base_url(self) -> str:
        location = _find_location()
        if location == "global":
            return "https://aiplatform.googleapis.com"
        if location in _MULTI_REGIONS:
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{location}-aiplatform.googleapis.com"

    def complete_path(self, path: str) -> str:
        if "/projects/" in path:
            return path
        # The project is not taken from the credentials, because the URL is in the cache key and a replay has none.
        project = os.environ.get("GOOGLE_CLOUD_PROJECT", "").strip()
        if not project:
            raise UsageError("a vertex/ model needs a project: set GOOGLE_CLOUD_PROJECT to its id")
        if not path.endswith(("/v1", "/v1beta1")):
            path += "/v1"
        return f"{path}/projects/{quote(project, safe=':')}/locations/{_find_location()}"

    def authorize(self, url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        from google.auth.transport.requests import Request

        credentials = _find_credentials(list_variables("GOOGLE_"))
        if not credentials.valid:
            credentials.refresh(Request())
        authorized = dict(headers)
        credentials.apply(authorized)
        return authorized


def _find_location() -> str:
    location = os.environ.get("GOOGLE_CLOUD_LOCATION", "").strip() or "global"
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise UsageError(f'GOOGLE_CLOUD_LOCATION is "{location}": give one such as "global" or "us-central1"')
    return location


@lru_cache(8)
def _find_credentials(variables: object) -> Any:
    """Return the credentials for these environment variables."""
    import google.auth

    credentials, _ = google.auth.default(scopes=[_SCOPE])
    return credentials
