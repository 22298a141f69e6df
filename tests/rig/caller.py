"""caller.py ADDRESS PORT PATIENCE: echoes numbers off a guest, on one connection.

It runs on the outside client until its input ends, and prints the longest wait, in seconds.
"""

import itertools
import select
import socket
import sys
import time


def main(address, port, patience):
    longest = 0
    with socket.create_connection((address, int(port)), int(patience)) as guest:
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
