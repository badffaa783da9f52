"""A script that joins a unix socket of the host to something inside the sandbox. Its first argument names the action.

It runs inside the sandbox, possibly on the image's own Python, so it must use only the standard library and no recent
syntax. It is given only the modules that are imported here.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time

RETRY_SECONDS = 0.1


def copy_stream(source: socket.socket, destination: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            chunk = source.recv(65536)
            if not chunk:
                break
            destination.sendall(chunk)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


def join_to_host(connection: socket.socket, socket_path: str) -> None:
    """Copy in both directions between a TCP connection and the host's socket, until both have ended."""
    with connection, socket.socket(socket.AF_UNIX) as host, contextlib.suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host.connect(socket_path)
        upstream = threading.Thread(target=copy_stream, args=(connection, host))
        upstream.start()
        copy_stream(host, connection)
        upstream.join()


def listen(socket_path: str, port: str) -> None:
    """Forward a loopback port to the host's socket. Print the port, and continue in the background."""
    listener = socket.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    _, bound_port = listener.getsockname()
    print(bound_port, flush=True)

    # The parent exits, which tells the caller that the port is ready. The child serves it.
    if os.fork() != 0:
        return
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    while True:
        client, _ = listener.accept()
        threading.Thread(target=join_to_host, args=(client, socket_path)).start()


def dial(socket_path: str, host: str, port: str, wait_seconds: str) -> None:
    """Join one TCP connection to the host's socket. A server that is still starting gets `wait_seconds` to accept."""
    deadline = time.monotonic() + float(wait_seconds)
    while True:
        try:
            # As bytes, the name needs no codec to be imported.
            connection = socket.create_connection((host.encode(), int(port)), float(wait_seconds))  # type: ignore[arg-type]
            break
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(RETRY_SECONDS)
    connection.settimeout(None)
    join_to_host(connection, socket_path)


def run(socket_path: str, shell: str, command: str) -> None:
    """Become a shell command whose standard input and output are the host's socket."""
    host = socket.socket(socket.AF_UNIX)
    host.connect(socket_path)
    os.dup2(host.fileno(), sys.stdin.fileno())
    os.dup2(host.fileno(), sys.stdout.fileno())
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(shell, [shell, "-c", command])


def main(action: str, *arguments: str) -> None:
    try:
        if action == "listen":
            listen(*arguments)
        elif action == "dial":
            dial(*arguments)
        elif action == "run":
            run(*arguments)
        elif action == "check":
            print("ready")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
