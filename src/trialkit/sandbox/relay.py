"""Runs inside a sandbox, on whatever Python it has: offers a unix socket on a loopback port, and prints the port."""

import contextlib
import os
import socket
import sys
import threading


def carry(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for chunk in iter(lambda: source.recv(65536), b""):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.connect(path)
        sending = threading.Thread(target=carry, args=(client, server))
        sending.start()
        carry(server, client)
        sending.join()


def main(path: str, port: str) -> None:
    listener = socket.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    print(listener.getsockname()[1], flush=True)
    if os.fork():
        return
    for fd in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], path)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
