"""domB and Udom0 are small, and borrow for work that needs more. A firewall is small too."""

import gzip
import os

import pytest

from rig import kernels
from rig.lab import eventually

OPEN = (
    "table bridge t { chain c { type filter hook forward priority 0; ct state new counter; }; }\n"
)
# Xen's own pages, which a guest's kernel maps.
EXTRA_MIB = 1


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()


def mib(lab, domid):
    """As Xen counts it."""
    return int(lab.root(f"xl list {domid}").stdout.split()[-4]) - EXTRA_MIB


def domb(lab):
    return next(it["domid"] for it in lab.sscadm("list") if it["role"] == "domb")


def test_they_serve_a_vm_within_their_sizes(lab, alice, tmp_path):
    (tmp_path / "rules").write_text(OPEN)
    alice.ssc("create", "sd:firewall", f"config={tmp_path / 'rules'}")
    shell = alice.boot("vm", vif=8 * ["backend=firewall"])
    shell.run("for n in 1 2 3 4 5 6 7; do ip link set eth$n up; done")
    shell.run("cd /tmp; head -c 20000000 /dev/zero >index.html; httpd")
    alice.ssc("sd", "configure", "firewall", tmp_path / "rules")
    assert lab.http_status(shell.address(), seconds=120) == 200
    assert alice.vms()["firewall"]["restarts"] == 0
    ninth = alice.config("ninth", vif=["backend=firewall"])
    assert "needs 66 to serve 9 vifs" in alice.refused("create", ninth)
    small = (lab.udom0_of("alice"), alice.vms()["firewall"]["domid"])
    assert all(mib(lab, domid) <= 64 for domid in small)
    eventually("domB to be at rest", lambda: mib(lab, domb(lab)) <= 128, 10)


@pytest.mark.full
@pytest.mark.parametrize(("memory", "fits"), [(64, 4), (104, 14)])
def test_a_configuration_that_would_not_fit_is_refused(alice, tmp_path, memory, fits):
    (tmp_path / "main.nft").write_text(OPEN)
    (tmp_path / "ballast").write_bytes(b"#" * (fits << 20))
    alice.ssc("create", "sd:firewall", f"memory={memory}", f"config={tmp_path}")
    alice.ssc("sd", "configure", "firewall", tmp_path)
    (tmp_path / "more").write_bytes(b"#" * (1 << 20))
    assert f"memory={memory + 4}" in alice.refused("sd", "configure", "firewall", tmp_path)
    assert "hook forward" in alice.ssc("sd", "call", "firewall", "rules").stdout
    assert alice.vms()["firewall"]["restarts"] == 0


@pytest.mark.full
def test_domb_borrows_for_a_large_kernel_and_gives_it_back(lab, alice, tmp_path):
    elf = kernels.write("elf", tmp_path / "vmlinux").read_bytes()
    (tmp_path / "large").write_bytes(gzip.compress(elf.ljust(250 << 20, b"\0"), compresslevel=1))
    alice.boot("vm", kernel=str(tmp_path / "large"))
    eventually("domB to shrink", lambda: mib(lab, domb(lab)) <= 128)


@pytest.mark.full
def test_udom0_borrows_for_large_configurations_and_gives_it_back(lab, alice, tmp_path):
    (tmp_path / "main.nft").write_text(OPEN)
    (tmp_path / "ballast").write_bytes(os.urandom(15 << 20))
    for name in "abc":
        alice.ssc("create", "sd:firewall", f"name={name}", "memory=108", f"config={tmp_path}")
    udom0 = lab.udom0_of("alice")
    assert 64 < mib(lab, udom0) <= 128
    alice.destroy_all()
    (tmp_path / "ballast").unlink()
    alice.ssc("create", "sd:firewall", f"config={tmp_path}")
    eventually("Udom0 to shrink", lambda: mib(lab, udom0) <= 64)
