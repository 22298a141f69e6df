"""capture.py INTERFACE COMMAND...: prints, in hexadecimal, the frames seen while a command runs."""

import contextlib
import socket
import subprocess
import sys

ETH_P_ALL = 3


def main(interface, *command):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.bind((interface, ETH_P_ALL))
        tap.settimeout(0.2)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while True:
                with contextlib.suppress(TimeoutError):
                    print(tap.recv(1 << 16).hex())
                    continue
                if process.poll() is not None:
                    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
