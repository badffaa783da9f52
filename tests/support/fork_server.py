"""Runs the trialkit command in a fork of a process that has already imported its libraries.

Imports take most of the time of a short command, and the tests run thousands of commands. A fork is still a process of
its own, with its own environment, folder, standard streams and exit code. Run as a script, this file is the server.
"""

import gc
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

LIBRARIES = [
    "aiohttp.web",
    "anthropic",
    "cyclopts",
    "httpx",
    "jinja2",
    "jsonschema",
    "openai",
    "openai.resources",
    "rich.live",
    "rich.table",
    "rich.tree",
    "scipy.special",
]
# `cli` is left out, because it reads the environment when it creates its consoles.
PACKAGES = ["analysis", "api", "bench", "datasets", "models", "regression", "runs", "sandbox", "scorers", "tasks"]
# Python and the libraries read these variables once, when they start.
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "SSL_", "TMPDIR", "HOME", "OTEL_")
MAX_MESSAGE_BYTES = 1 << 20


def _start_up_variables(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


_SERVER_ENVIRONMENT = _start_up_variables(os.environ)


def can_run(env):
    """Whether a fork would behave like a new process with this environment."""
    return sys.platform == "linux" and _start_up_variables(env) == _SERVER_ENVIRONMENT


@cache
def _connect():
    """Start this test process's server, which ends when the connection closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        # A fork inherits Python's stream objects, so the server's streams must be pipes, as a command's are.
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            cwd=tempfile.gettempdir(),
            env=_SERVER_ENVIRONMENT | {"PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "1"},
        )
    assert ours.recv(100) == b"ready", server.communicate()[1]
    return ours, server


def _read(descriptor):
    with os.fdopen(descriptor) as stream:
        return stream.read()


def run(command, cwd, env, timeout):
    """Like `subprocess.run`, with empty input and the output captured as text."""
    connection, _ = _connect()
    stdin, stdin_writer = os.pipe()
    stdout_reader, stdout = os.pipe()
    stderr_reader, stderr = os.pipe()
    request = json.dumps({"command": command, "cwd": str(cwd), "env": env})
    socket.send_fds(connection, [request.encode()], [stdin, stdout, stderr])
    for descriptor in (stdin, stdin_writer, stdout, stderr):
        os.close(descriptor)

    pid = int(connection.recv(100))
    with ThreadPoolExecutor(2) as pool:
        outputs = [pool.submit(_read, descriptor) for descriptor in (stdout_reader, stderr_reader)]
        connection.settimeout(timeout)
        try:
            exit_code = int(connection.recv(100))
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            _connect.cache_clear()  # This server would answer the next request with this one's exit code.
            raise
        connection.settimeout(None)
        return subprocess.CompletedProcess(command, exit_code, *(output.result() for output in outputs))


def _preload():
    for name in LIBRARIES:
        with suppress(ImportError):
            import_module(name)
    for name in PACKAGES:
        package = import_module(f"trialkit.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    gc.freeze()


def _serve(connection):
    """Fork for each request. This returns only in a fork, which it has set up to run the command."""
    _preload()
    connection.send(b"ready")
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 3)
        if not message:
            os._exit(0)
        pid = os.fork()
        if pid == 0:
            connection.close()
            _become_command(json.loads(message), descriptors)
            return
        for descriptor in descriptors:
            os.close(descriptor)
        connection.send(str(pid).encode())
        _, status = os.waitpid(pid, 0)
        connection.send(str(os.waitstatus_to_exitcode(status)).encode())


def _become_command(request, descriptors):
    os.setpgid(0, 0)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["command"]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))

    from trialkit.cli.app import main

    main()
