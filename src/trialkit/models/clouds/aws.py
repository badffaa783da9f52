"""Amazon Bedrock: botocore finds the credentials, and signs each request with Signature Version 4."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from trialkit.errors import UsageError
from trialkit.models.clouds.cloud import list_variables
from trialkit.system.installation import install_command

HOSTS = r"(.+\.)?bedrock-runtime(-fips)?\.(?P<region>[a-z0-9-]+)\.(vpce\.)?amazonaws\.com"


class Aws:
    """Implements `Cloud`."""

    extra = "bedrock"
    sign_in_hint = "Run `aws login`, or set AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK or an access key"

    def default_base_url(self) -> str:
        return f"https://bedrock-runtime.{_find_region()}.amazonaws.com"

    def complete_path(self, path: str) -> str:
        return path

    def authorize(self, url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials = _open_session(list_variables("AWS_")).get_credentials()
        if credentials is None:
            raise LookupError("none were found")
        host = re.fullmatch(HOSTS, urlsplit(url).hostname or "")
        region = host["region"] if host else _find_region()

        request = AWSRequest("POST", url, headers=dict(headers), data=content)
        SigV4Auth(credentials.get_frozen_credentials(), "bedrock", region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}


def _find_region() -> str:
    region = os.environ.get("AWS_REGION", "").strip() or os.environ.get("AWS_DEFAULT_REGION", "").strip()
    region = region or _read_profile_region()
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise UsageError('a bedrock/ model needs a region: set AWS_REGION to one such as "us-east-1"')
    return region


def _read_profile_region() -> str:
    try:
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise UsageError(f"a bedrock/ model needs botocore: {install_command(Aws.extra)}") from None
    try:
        return _open_session(list_variables("AWS_")).get_config_variable("region") or ""
    except BotoCoreError as error:
        raise UsageError(f"the AWS profile cannot be read: {error}") from None


@lru_cache(8)
def _open_session(variables: object) -> Any:
    """Return the botocore session for these environment variables. It renews its credentials as they expire."""
    from botocore.session import Session

    return Session()
