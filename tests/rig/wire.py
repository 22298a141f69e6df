"""wire.py INTERFACE ADDRESS: echoes bytes off a guest's port 9000, and counts a capture of that.

It runs on the outside client, and prints the counts from the guest's side, as a report has them.
"""

import contextlib
import json
import socket
import struct
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

BYTES = 3 << 20
ETH_P_ALL, SOL_PACKET, PACKET_STATISTICS = 3, 263, 6


def echo(address):
    with socket.create_connection((address, 9000), 120) as guest, ThreadPoolExecutor() as pool:
        pool.submit(guest.sendall, bytes(BYTES))
        assert len(guest.makefile("rb").read(BYTES)) == BYTES


def main(interface, address):
    counts, its = Counter(), socket.inet_aton(address)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap, ThreadPoolExecutor() as pool:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 20)
        tap.bind((interface, ETH_P_ALL))
        tap.settimeout(3)
        transfer = pool.submit(echo, address)
        while not transfer.done():
            with contextlib.suppress(TimeoutError):
                while frame := tap.recv(1 << 16):
                    for way, place in (("sent", 26), ("received", 30)):
                        if frame[12:14] == b"\x08\x00" and frame[place : place + 4] == its:
                            counts.update({f"{way}_bytes": len(frame), f"{way}_packets": 1})
        transfer.result()
        _, dropped = struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
    assert dropped == 0, f"the capture missed {dropped} frames"
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
