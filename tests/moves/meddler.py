"""meddler.py WHAT: relays one move's link to the node agent of the Sdom0 in which it runs.

WHAT is `nothing`, `page` or `receipt`, of which it alters one bit. It prints how much it passed on.
"""

import contextlib
import socket
import sys
import threading

PAGE_AT = 8 << 20
DIGEST = b'digest\\":\\"'


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def relay(source, sink, what):
    passed = 0
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            if what == "page" and passed <= PAGE_AT < passed + len(data):
                data = flipped(data, PAGE_AT - passed)
            elif what == "receipt" and DIGEST in data and b"received" in data:
                data = flipped(data, data.index(DIGEST) + len(DIGEST))
            sink.sendall(data)
            passed += len(data)
        sink.shutdown(socket.SHUT_WR)
    return passed


def main(what):
    with socket.create_server(("", 7444)) as server:
        server.settimeout(300)
        print("listening", flush=True)
        far = server.accept()[0]
    near = socket.create_connection(("127.0.0.1", 7443))
    back = threading.Thread(target=relay, args=(near, far, what == "receipt" and what))
    back.start()
    print(relay(far, near, what == "page" and what))
    back.join(30)


if __name__ == "__main__":
    main(sys.argv[1])
