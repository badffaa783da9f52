"""A real `trialkit serve` and a real SeaweedFS, on loopback."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

from support.project import until

TOKEN = "a-token-for-tests-0123456789"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
S3_KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests-0123"}
CURRENT_KEYS = {"AWS_ACCESS_KEY_ID": "current", "AWS_SECRET_ACCESS_KEY": "a-current-secret-0123"}
EXPIRED_KEYS = {"AWS_ACCESS_KEY_ID": "lapsed", "AWS_SECRET_ACCESS_KEY": "a-lapsed-secret-0123"}

WITH_FILES = """
    @tk.eval(cases=[{"id": str(n), "n": n} for n in range(12)])
    def double(n):
        tk.attach("notes.txt", b"a note")
        tk.attach("workspace/key.txt", b"private to the workspace")
        return n * FACTOR

    @double.score
    def correct(output, n):
        return output == n * 2
"""


def ask(url, method="GET", body=None, headers=BEARER):
    """One request, with no proxy and no redirect. Its content is the response's `body`."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=100)
    connection.request(method, url.partition(parts.netloc)[2], body, headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def serve(project, *flags):
    """Start the team server beside the project, point the project at it, and give its address."""
    project.env |= {"TRIALKIT_TOKEN": TOKEN, "no_proxy": "*"}
    process = project.start("serve", project.root.parent / "served", "--port", 0, *flags)
    project.env["TRIALKIT_SHARE_TO"] = address = process.stdout.readline().strip()
    assert address, process.stderr.read()
    return address


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweed(folder):
    """Gives the endpoint of an S3 service that has the bucket "results"."""
    from obstore.store import S3Store

    def credential(keys):
        return dict(zip(("accessKey", "secretKey"), keys.values(), strict=True))

    user = {"name": "tester", "credentials": [credential(S3_KEYS)], "actions": ["Admin", "Read", "Write"]}
    accounts = [
        {"id": str(end), "parentUser": "tester", "credential": credential(keys), "expiration": end}
        for keys, end in ((EXPIRED_KEYS, 1), (CURRENT_KEYS, 2**33))
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": [user], "serviceAccounts": accounts}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.config=s3.json", "-dir=."]
    flags += ["-master.volumeSizeLimitMB=16", "-volume.max=50", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"]
    with (folder / "log").open("w") as log:
        command = ["weed", "server", *flags, *(f"-{name}={port}" for name, port in ports.items())]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    keys = {name.lower(): value for name, value in S3_KEYS.items()}

    def takes_uploads():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(Exception):
            options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
            return S3Store("results", endpoint=endpoint, **keys, **options).put("first", b"x")

    try:
        until(takes_uploads, 180)
        yield endpoint
    finally:
        process.kill()
        process.wait()
