"""caller.py ADDRESS PORT: echoes numbers off a guest, on one connection, until its input ends.

It runs on the outside client, and prints the longest wait for an echo, in seconds.
"""

import itertools
import select
import socket
import sys
import time


def main(address, port):
    longest = 0
    with socket.create_connection((address, int(port)), 300) as guest:
        lines = guest.makefile("rb")
        print("connected", flush=True)
        for number in itertools.count():
            is_last = select.select([sys.stdin], [], [], 0.1)[0]
            sent = time.monotonic()
            guest.sendall(b"%d\n" % number)
            assert lines.readline() == b"%d\n" % number
            longest = max(longest, time.monotonic() - sent)
            if is_last:
                break
    print(longest)


if __name__ == "__main__":
    main(*sys.argv[1:])
