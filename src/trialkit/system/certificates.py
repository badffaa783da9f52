"""Verify HTTPS servers with the certificates that the operating system trusts, including those that a company adds."""

import ssl
import sys
from functools import cache
from typing import Literal


@cache
def ssl_setting() -> ssl.SSLContext | Literal[True]:
    """Return the `ssl` argument for an aiohttp connector."""
    if sys.platform == "linux":
        # aiohttp's default already reads the system's certificates. truststore would reread them for each connection.
        return True

    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()  # This adds the certificates that SSL_CERT_FILE names.
    return context
