"""The lab host's RAM, read from outside it, as a probe on the memory bus would."""

import os

PAGE = 4096
SIZE = 4096 << 20
# The emulated chipset puts half of it above 4 GiB.
LOW = 2 << 30


def pages_starting_with(lab, text):
    """Machine addresses."""
    pid = (lab.h1 / "qemu.pid").read_text().split()[0]
    with open(f"/proc/{pid}/maps") as maps:
        spans = ([int(n, 16) for n in line.split()[0].split("-")] for line in maps)
        (base,) = (start for start, end in spans if end - start == SIZE)
    found, wanted, step = [], text.encode(), 16 << 20
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for offset in range(0, SIZE, step):
            chunk = os.pread(memory.fileno(), step, base + offset)
            found += [offset + at for at in range(0, step, PAGE) if chunk.startswith(wanted, at)]
    return [at if at < LOW else at + LOW for at in found]


def fill(shell, text, pages, file="/tmp/marked"):
    """Makes a file in a guest's RAM whose every page starts with `text`."""
    shell.run(f"yes \"$(printf '%-{PAGE - 1}s' {text})\" | head -c {pages * PAGE} >{file}")


def mark(shell, text):
    """Puts `text` and some noise in a guest's RAM."""
    fill(shell, text, 64)
    shell.run("head -c 2000000 /dev/urandom >/tmp/noise")
    return checksum(shell)


def checksum(shell):
    return shell.run("cat /tmp/marked /tmp/noise | md5sum")
