"""relay.py LISTENER ADDRESS PORT: passes each caller of an inherited socket on to a host.

This runs in the lab's network namespace, with a socket that listens outside it. QEMU's own port
forwarding sends 1500 bytes at a time, which makes an upload some 15 times slower than the tap.
"""

import contextlib
import socket
import sys
import threading


def pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(1 << 18):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        # Wake the other direction, which may be waiting for bytes that will never come.
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def serve(caller: socket.socket, target: tuple[str, int]) -> None:
    with caller, contextlib.suppress(OSError), socket.create_connection(target) as host:
        for end in caller, host:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=pump, args=(host, caller))
        replies.start()
        pump(caller, host)
        replies.join()


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    target = (sys.argv[2], int(sys.argv[3]))
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], target)).start()
