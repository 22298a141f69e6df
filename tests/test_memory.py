"""P1 where no hypercall names the tenant: DMA, and pages that it has given up."""

import secrets

import pytest

from rig import ram
from rig.lab import BUILD, eventually
from rig.tenant import Console

BALLOON = "/sys/devices/system/xen_memory/xen_memory0"
TAKEN_MIB = 256


def marker():
    return f"marker-{secrets.token_hex(8)}"


def balloon(run, change_mib):
    now = f"$(cat {BALLOON}/info/current_kb)"
    run(
        f"target=$(({now} + {change_mib << 10})); echo $target >{BALLOON}/target_kb; "
        f"until [ {now} = $target ]; do sleep 0.2; done"
    )


@pytest.fixture(scope="module")
def guest(lab, alice):
    """Its kernel is told to wipe nothing, and Sdom0 has room to take the pages that it frees."""
    lab.put(BUILD / "probe/frames")
    balloon(lab.root, -TAKEN_MIB - 8)
    yield alice.boot("guest", cmdline="console=hvc0 quiet init_on_alloc=0 xen_scrub_pages=0")
    balloon(lab.root, TAKEN_MIB + 8)


def test_a_device_of_sdom0s_reaches_its_own_pages_and_not_a_tenants(lab, guest):
    secret = marker()
    ram.fill(guest, secret, 1)
    tenants = ram.pages_starting_with(lab, secret)
    device = lab.root("dirname $(grep -lx 0x11e8 /sys/bus/pci/devices/*/device)").stdout.strip()
    edu = Console([BUILD / "bin/ssc-lab", "ssh", "h1", "--", f"./frames dma {device}"], lab.env)
    edu.expect("ready")
    (source,), (target,) = (ram.pages_starting_with(lab, f"own-{n}") for n in ("source", "target"))

    def copy(start, end):
        edu.type(f"{start:x} {end:x}")
        return edu.expect(r"holds \[(.*?)\]\n")[1]

    assert copy(source, target) == "own-source"
    assert tenants
    for page in tenants:
        assert secret not in copy(page, target)
        copy(source, page)
    assert copy(source, target) == "own-source"
    edu.close()
    assert guest.run("cat /tmp/marked") == secret


def assert_reaches_sdom0_wiped(lab, pages, secret):
    frames, found = lab.root(f"./frames take {TAKEN_MIB << 8} {secret}").stdout.splitlines()
    assert {int(frame, 16) * ram.PAGE for frame in frames.split()} & set(pages)
    assert found == "0"


@pytest.mark.full
def test_pages_freed_by_ballooning(lab, guest):
    secret = marker()
    ram.fill(guest, secret, 8192)
    pages = ram.pages_starting_with(lab, secret)
    guest.run("rm /tmp/marked")
    balloon(guest.run, -64)
    assert_reaches_sdom0_wiped(lab, pages, secret)
    balloon(guest.run, 64)


def test_pages_freed_by_destroy(lab, alice, guest):
    secret = marker()
    ram.fill(guest, secret, 8192)
    pages = ram.pages_starting_with(lab, secret)
    assert len(pages) >= 8192
    alice.ssc("destroy", "guest")
    assert_reaches_sdom0_wiped(lab, pages, secret)
    eventually("Xen to wipe the rest", lambda: not ram.pages_starting_with(lab, secret))
