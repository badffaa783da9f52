"""Uploads to S3, or to a service that speaks its protocol."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from trialkit.core.errors import UsageError
from trialkit.core.text import clip
from trialkit.sharing.terms import Undelivered


class Bucket:
    def __init__(self, url: str, endpoint: str | None, headers: Mapping[str, str], retries: int) -> None:
        """`url` is s3://BUCKET/PREFIX."""
        try:
            from obstore.store import S3Store
        except ImportError:
            raise UsageError("uploading to S3 needs obstore: pip install 'trialkit[s3]'") from None
        name, _, prefix = url.partition("://")[2].partition("/")
        self._url, self._folders = url, [part for part in prefix.split("/") if part]
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or {".", ".."} & set(self._folders):
            raise UsageError(f'"{url}" is no place in S3: write s3://BUCKET or s3://BUCKET/PREFIX')
        config: Any = _keys()
        if endpoint:
            config |= {"endpoint": endpoint.rstrip("/"), "aws_endpoint_url_s3": endpoint.rstrip("/")}
        self._store = S3Store(
            name,
            config=config,
            client_options={"allow_http": True, "default_headers": dict(headers), "timeout": "10m"},
            retry_config={"max_retries": retries},
        )

    def put(self, name: str, file: Path, media_type: str, seconds: float) -> str:
        """Upload a file, and give a link to it that lasts so long."""
        from obstore import exceptions, sign

        key = "/".join([*self._folders, name])
        try:
            self._store.put(key, file, attributes={"Content-Type": media_type}, max_concurrency=2)
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise UsageError(f"{self._url} refused the keys, which may be wrong or expired: {_gist(error)}") from None
        except (exceptions.BaseError, OSError) as error:
            raise Undelivered(f"the upload to {self._url} failed: {_gist(error)}") from None
        return sign(self._store, "GET", key, timedelta(seconds=seconds))


def _keys() -> dict[str, str]:
    """Without keys, obstore would go on to ask a cloud's metadata address for some."""
    names = ("access_key_id", "secret_access_key", "session_token")
    keys = {name: value for name in names if (value := os.environ.get(f"AWS_{name.upper()}", "").strip())}
    if not keys.keys() >= set(names[:2]):
        raise UsageError(
            "uploading to S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and looks for keys nowhere else. "
            'From a profile or a role: eval "$(aws configure export-credentials --format env)"'
        )
    if not all(re.fullmatch("[!-~]+", value) for value in keys.values()):
        raise UsageError("an AWS key in the environment has a space or a character that is not ASCII. Copy it again.")
    return keys


def _gist(error: Exception) -> str:
    said = re.search(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", str(error))
    return clip(f"{said[1]}: {said[2]}" if said else str(error).partition("\n\nDebug source")[0], 400)
