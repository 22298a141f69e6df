"""tap.py NAME SOCKET: makes a tap device and sends its descriptor over an inherited socket.

A tap belongs to the network namespace of the process that opens it, so this runs inside.
"""

import fcntl
import os
import socket
import struct
import sys

TUNSETIFF = 0x400454CA
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x2, 0x1000, 0x4000

if __name__ == "__main__":
    tap = os.open("/dev/net/tun", os.O_RDWR)
    flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", sys.argv[1].encode(), flags))
    socket.send_fds(socket.socket(fileno=int(sys.argv[2])), [b"."], [tap])
