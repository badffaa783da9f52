"""A script that forwards a loopback TCP port to a unix socket. Its arguments are SOCKET_PATH and PORT.

It prints the port that it listens on, and then continues in the background. It runs inside the sandbox, on whatever
Python is there, so it must use only the standard library and no recent syntax.
"""

import contextlib
import os
import socket
import sys
import threading


def copy_stream(source: socket.socket, destination: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            chunk = source.recv(65536)
            if not chunk:
                break
            destination.sendall(chunk)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


def forward_connection(client: socket.socket, socket_path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.connect(socket_path)
        upstream = threading.Thread(target=copy_stream, args=(client, server))
        upstream.start()
        copy_stream(server, client)
        upstream.join()


def main(socket_path: str, port: str) -> None:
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
        threading.Thread(target=forward_connection, args=(client, socket_path)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
