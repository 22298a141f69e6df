"""pinger.py ADDRESS: pings it ten times a second until its input ends, on the outside client.

It prints the longest time between two answers, in seconds. TCP's back-off would round that up.
"""

import select
import socket
import sys
import time

PERIOD = 0.1
# An echo request with no data, and its checksum.
REQUEST = bytes([8, 0, 0xF7, 0xFF, 0, 0, 0, 0])


def main(address):
    longest, heard, due, ends = 0, None, 0, float("inf")
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as guest:
        while not heard or heard < ends:
            if time.monotonic() >= due:
                guest.sendto(REQUEST, (address, 0))
                due = time.monotonic() + PERIOD
            watched = [guest, sys.stdin] if ends == float("inf") else [guest]
            ready = select.select(watched, [], [], max(0, due - time.monotonic()))[0]
            now = time.monotonic()
            assert now < ends + 120, "the guest has fallen silent"
            ends = now if sys.stdin in ready else ends
            if guest in ready and guest.recvfrom(1500)[1][0] == address:
                if not heard:
                    print("answered", flush=True)
                longest, heard = max(longest, now - (heard or now)), now
    print(longest)


if __name__ == "__main__":
    main(sys.argv[1])
