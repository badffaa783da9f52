"""Uploads files to Amazon S3 or to an S3-compatible service."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from trialkit.errors import UsageError
from trialkit.sharing.errors import TransferError
from trialkit.system.installation import install_command
from trialkit.values.text import truncate


class Bucket:
    """An upload destination, given as `s3://BUCKET` or `s3://BUCKET/PREFIX`."""

    def __init__(self, url: str, endpoint: str | None, headers: Mapping[str, str], retries: int) -> None:
        try:
            from obstore.store import S3Store
        except ImportError:
            raise UsageError(f"uploading to S3 needs obstore: {install_command('s3')}") from None

        self._url = url
        bucket_name, self._prefix_parts = _parse_url(url)
        config: Any = _read_credentials()
        if endpoint:
            config["endpoint"] = endpoint.rstrip("/")
            config["aws_endpoint_url_s3"] = endpoint.rstrip("/")
        self._store = S3Store(
            bucket_name,
            config=config,
            client_options={"allow_http": True, "default_headers": dict(headers), "timeout": "10m"},
            retry_config={"max_retries": retries},
        )

    def put(self, name: str, file: Path, media_type: str, expires_in: float) -> str:
        """Upload a file, and return a presigned URL for it that is valid for `expires_in` seconds."""
        from obstore import exceptions, sign

        key = "/".join([*self._prefix_parts, name])
        try:
            self._store.put(key, file, attributes={"Content-Type": media_type}, max_concurrency=2)
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            detail = _summarize_error(error)
            raise UsageError(f"{self._url} refused the keys, which may be wrong or expired: {detail}") from None
        except (exceptions.BaseError, OSError) as error:
            raise TransferError(f"the upload to {self._url} failed: {_summarize_error(error)}") from None
        return sign(self._store, "GET", key, timedelta(seconds=expires_in))


def _parse_url(url: str) -> tuple[str, list[str]]:
    """Return the bucket's name and the segments of the key prefix."""
    _, _, location = url.partition("://")
    bucket_name, _, prefix = location.partition("/")
    prefix_parts = [part for part in prefix.split("/") if part]
    has_relative_part = "." in prefix_parts or ".." in prefix_parts
    if has_relative_part or not re.fullmatch(r"\w[\w.-]*", bucket_name, re.ASCII):
        raise UsageError(f'"{url}" is not a valid S3 URL: write s3://BUCKET or s3://BUCKET/PREFIX')
    return bucket_name, prefix_parts


def _read_credentials() -> dict[str, str]:
    """Read the AWS keys from the environment.

    Missing keys are an error, because obstore would otherwise go on to ask a cloud's metadata service for some.
    """
    credentials = {}
    for name in ("access_key_id", "secret_access_key", "session_token"):
        value = os.environ.get(f"AWS_{name.upper()}", "").strip()
        if value:
            credentials[name] = value

    if "access_key_id" not in credentials or "secret_access_key" not in credentials:
        raise UsageError(
            "uploading to S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and looks for keys nowhere else. "
            'To use a profile or a role, run: eval "$(aws configure export-credentials --format env)"'
        )
    if not all(re.fullmatch("[!-~]+", value) for value in credentials.values()):
        raise UsageError("an AWS key in the environment has a space or a character that is not ASCII. Copy it again.")
    return credentials


def _summarize_error(error: Exception) -> str:
    """Return S3's own error code and message if obstore quotes them, or else its message without the debug dump."""
    s3_error = re.search(r"<Code>(?P<code>.*?)</Code>\s*<Message>(?P<message>.*?)</Message>", str(error))
    if s3_error:
        summary = f"{s3_error['code']}: {s3_error['message']}"
    else:
        summary, _, _ = str(error).partition("\n\nDebug source")
    return truncate(summary, 400)
