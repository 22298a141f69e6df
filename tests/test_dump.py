"""`ssc dump-core`, as Volatility 3 reads it."""

import json
import os
import secrets
import struct

import pytest

from rig.lab import BUILD, run, tool

pytestmark = pytest.mark.full

VOL = "import sys, volatility3.cli; sys.argv[0] = 'vol'; volatility3.cli.main()"
# Prints the size of RAM, then where each text is, by Volatility's own ELF layer.
SCAN = """
import json, pathlib, sys
from volatility3.framework import contexts
from volatility3.framework.layers import elf, physical, scanners

context = contexts.Context()
context.config["file.location"] = pathlib.Path(sys.argv[1]).as_uri()
context.add_layer(physical.FileLayer(context, "file", "file"))
context.config["ram.base_layer"] = "file"
context.add_layer(ram := elf.Elf64Layer(context, "ram", "ram"))
size = sum(run[1] for run in ram.mapping(0, ram.maximum_address + 1, ignore_errors=True))
found = [list(ram.scan(context, scanners.BytesScanner(text.encode()))) for text in sys.argv[2:]]
print(json.dumps([size, *found]))
"""


def volatility(core, program, *arguments):
    env = {"PATH": os.environ["PATH"], "HOME": core.parent, "PYTHONPATH": BUILD / "volatility"}
    return json.loads(run([*tool("python3"), "-B", "-c", program, *arguments], env=env).stdout)


@pytest.fixture(scope="module")
def shell(alice):
    return alice.boot("dumped", memory=128)


@pytest.fixture(scope="module")
def marker(shell):
    """It is typed in halves, so only the guest's own file holds it whole."""
    first, second = secrets.token_hex(8), secrets.token_hex(8)
    shell.run(f"printf %s%s {first} {second} >/marker")
    return first + second


@pytest.fixture(scope="module")
def core(alice, marker, tmp_path_factory):
    file = tmp_path_factory.mktemp("dump") / "core"
    alice.ssc("dump-core", "dumped", file)
    return file


def test_volatility_finds_the_guests_kernel(shell, core):
    options = ["--offline", "--quiet", "--renderer", "json", "--file", core]
    banners = [row["Banner"] for row in volatility(core, VOL, *options, "banners.Banners")]
    release, version = shell.run("uname -r"), shell.run("uname -v")
    assert any(f"version {release} " in text and version in text for text in banners), banners


def test_the_dump_holds_all_of_memory_at_its_physical_addresses(shell, core, marker):
    banner = "Linux version " + shell.run("uname -r")
    size, marked, absent, banners = volatility(core, SCAN, core, marker, marker[::-1], banner)
    assert 127 << 20 <= size <= 129 << 20
    assert marked and not absent
    rodata = shell.run("grep 'Kernel rodata' /proc/iomem").split()[0]
    start, end = (int(address, 16) for address in rodata.split("-"))
    assert any(start <= address <= end for address in banners), (rodata, banners)


def test_the_dump_is_private_and_has_the_vcpus_registers(core):
    assert core.stat().st_mode & 0o777 == 0o600
    with core.open("rb") as file:
        headers = file.read(1 << 20)
    status = headers.index(b"CORE\0") + 8
    rip, cs = struct.unpack_from("<QQ", headers, status + 112 + 16 * 8)
    assert (cs, rip >> 63) in [(0x10, 1), (0x33, 0)], "neither Linux's kernel nor its user mode"


def test_the_guest_runs_on(alice, shell, core, marker):
    assert alice.vms()["dumped"]["state"] == "running"
    assert shell.run("cat /marker") == marker
