"""A create that fails says why, and leaves no domain, memory or xenstore node behind."""

import re

import pytest

from rig.lab import GUEST

DEVICES = {"vif": [""], "disk": ["volume:scratch,raw,xvda,rw"]}


@pytest.fixture(scope="module")
def bystander(alice):
    alice.ssc("volume", "create", "scratch", "1M")
    yield alice.boot("bystander")
    alice.destroy_all()
    alice.ssc("volume", "delete", "scratch")


@pytest.fixture
def create(lab, alice, bystander):
    """Tries a create that must fail, and returns the error."""
    before = lab.holdings()
    yield lambda name="vm", **settings: alice.refused(
        "create", alice.config(name, **{**DEVICES, **settings})
    )
    lab.await_holdings(before, 30)
    assert set(alice.vms("--all")) == {"bystander"}
    assert bystander.run("echo alive") == "alive"


def test_holdings_would_show_a_leak(lab, alice, create):
    before = lab.holdings()
    alice.create("vm", "-p", **DEVICES)
    changes = lab.holdings().changes(before)
    assert len(changes) > 10 and any("Xen's pages" in change for change in changes)
    alice.ssc("destroy", "vm")


def test_a_truncated_kernel(lab, create, tmp_path):
    kernel = tmp_path / "vmlinuz"
    kernel.write_bytes((GUEST / "vmlinuz").read_bytes()[: 1 << 20])
    error = create(kernel=str(kernel))
    assert "the kernel cannot boot: it is truncated" in error

    request = re.search(r"request (\w+), cause bad-kernel", error)[1]
    events = lab.sscadm(f"events --request {request}")
    assert (events[-1]["tenant"], events[-1]["action"]) == ("alice", "create")
    assert events[-1]["cause"] == "bad-kernel"
    assert "truncated" not in lab.root("sscadm events; journalctl -b -u ssc-node").said


def test_a_vm_too_large_for_the_host(create):
    assert "too little free memory" in create(memory=64 << 10)


@pytest.mark.full
def test_a_vm_too_small_for_its_kernel(create):
    assert "raise `memory`" in create(memory=32)


def test_a_duplicate_name(create):
    assert re.search("already.*bystander|bystander.*already", create("bystander"))


@pytest.mark.parametrize("key", ["kernel", "ramdisk", "disk"])
def test_a_missing_file(create, key):
    error = create(**{key: ["absent.img,raw,xvda,rw"] if key == "disk" else "absent.img"})
    assert "absent.img" in error and "No such file" in error


@pytest.mark.full
def test_a_quota(lab, create):
    lab.root("sscadm tenant set alice --memory 256")
    try:
        assert "over-quota" in create()
    finally:
        lab.root("sscadm tenant set alice --memory none")


def test_a_cached_kernel_changed_on_sdom0s_disk(lab, alice, create):
    size = (GUEST / "vmlinuz").stat().st_size
    change = "printf changed | dd of=$file bs=1 seek=5000000 conv=notrunc"
    lab.root(f"for file in $(find {alice.storage()} -size {size}c); do {change}; done")
    error = create()
    assert "the cached kernel on the host's disk is not yours" in error
    assert "image-changed" in error

    alice.create("vm", "-p")
    alice.ssc("destroy", "vm")
