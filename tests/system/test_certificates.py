import shutil
import ssl
import subprocess
import sys

import pytest
import truststore
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from trialkit.models import transport
from trialkit.models.exchange import Unreachable
from trialkit.system.certificates import ssl_setting


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run([*request.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "certificate.pem"


@pytest.fixture
def as_on_macos(monkeypatch):
    """Choose the certificates as macOS would. truststore has been imported, so it still asks this system for them."""
    ssl_setting.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        assert isinstance(ssl_setting(), truststore.SSLContext)
    yield
    ssl_setting.cache_clear()


async def test_a_server_is_accepted_only_once_its_certificate_is_trusted(certificate, as_on_macos, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    server = Server(web.Application())
    await server.start_server(ssl=context)
    try:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await transport.post(str(server.make_url("/")), {}, b"")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        response = await transport.post(str(server.make_url("/")), {}, b"")
        assert response.status == 404
    finally:
        await server.close()
