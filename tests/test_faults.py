"""A fault in mid-upload gives a clear error, and costs nothing that had been acknowledged."""

import contextlib
import os
import signal
import subprocess

import pytest

from rig.lab import BUILD, eventually

pytestmark = pytest.mark.full

INCOMING = "/var/lib/ssc/storage/ssc-incoming"
UNTIL_BEGUN = f"until [ $(du -sk {INCOMING} | cut -f1) -gt 1000 ]; do :; done"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for name, size in (("old", 1 << 20), ("new", 128 << 20)):
        (folder / name).write_bytes(os.urandom(size))
    return folder / "old", folder / "new"


@pytest.fixture
def kept(lab, alice, images, tmp_path):
    """The volume that an upload is to replace. Afterwards it is whole, and nothing else is left."""
    alice.ssc("volume", "import", "kept", images[0])
    yield
    alice.destroy_all()
    eventually("the draft to go", lambda: not lab.root(f"ls -A {INCOMING}").stdout)
    eventually("its release", lambda: not any(it["in_use"] for it in alice.json("volume", "list")))
    alice.ssc("volume", "export", "kept", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == images[0].read_bytes()
    alice.ssc("volume", "import", "kept", images[0], "--replace")
    alice.delete_volumes()


@contextlib.contextmanager
def in_mid_upload(lab, alice, image):
    """`ssc` stands still meanwhile. Afterwards, what it `said`."""
    command = [BUILD / "bin/ssc", "volume", "import", "kept", image, "--replace"]
    with subprocess.Popen(command, env=alice.env, stderr=subprocess.PIPE, text=True) as ssc:
        try:
            lab.root(f"timeout 60 sh -c '{UNTIL_BEGUN}'")
            ssc.send_signal(signal.SIGSTOP)
            yield ssc
            ssc.send_signal(signal.SIGCONT)
            ssc.said = ssc.communicate(timeout=400)[1]
        finally:
            ssc.kill()


def assert_is_clear(ssc):
    assert ssc.returncode == 1
    assert "cannot upload volume kept" in ssc.said and "cause unreachable" in ssc.said, ssc.said


def writing_guest(alice):
    alice.ssc("volume", "create", "disk", "64M")
    shell = alice.boot("vm", disk=["volume:disk,raw,xvda,rw"])
    shell.run("echo flushed | dd of=/dev/xvda conv=fsync")
    return shell


def first_line(shell):
    return shell.run("dd if=/dev/xvda count=1 iflag=direct status=none | head -1")


def test_a_client_that_dies(lab, alice, images, kept):
    with in_mid_upload(lab, alice, images[1]) as ssc:
        ssc.kill()
    assert ssc.returncode == -signal.SIGKILL


def test_a_client_that_is_cut_off(lab, alice, images, kept):
    with in_mid_upload(lab, alice, images[1]) as ssc:
        assert "7443" in lab.root("ss --kill --numeric state established sport 7443").stdout
    assert_is_clear(ssc)
    assert "reset by peer" in ssc.said or "Broken pipe" in ssc.said, ssc.said


def test_a_network_that_falls_silent(lab, alice, images, kept):
    """The host lets go after two minutes, and `ssc` after five."""
    silence = """table inet silence {
        chain in { type filter hook input priority -10; tcp dport 7443 drop; }
        chain out { type filter hook output priority -10; tcp sport 7443 drop; }
    }"""
    try:
        with in_mid_upload(lab, alice, images[1]) as ssc:
            lab.root("nft -f -", stdin=silence + "\n")
            assert lab.root(f"ls -A {INCOMING}").stdout
        assert not lab.root(f"ls -A {INCOMING}").stdout
    finally:
        lab.root("nft destroy table inet silence")
    assert_is_clear(ssc)
    assert "timed out" in ssc.said


def test_a_node_agent_that_crashes(lab, alice, images, kept):
    shell = writing_guest(alice)
    with in_mid_upload(lab, alice, images[1]) as ssc:
        lab.root("systemctl kill --signal KILL ssc-node; systemctl restart ssc-node")
    assert_is_clear(ssc)
    eventually("Udom0 to link up", lambda: alice.ssc("list", check=False).returncode == 0)
    shell.reattach()
    assert first_line(shell) == "flushed"


def test_a_full_disk(lab, alice, images, kept):
    shell, tenants = writing_guest(alice), lab.sscadm("tenant list")
    far_write = "dd if=/dev/urandom of=/dev/xvda bs=1M seek=8 count=8 oflag=direct conv=fsync"
    lab.root("sync; fallocate -l 1T /fill; sync; cat /dev/zero >/rest; sync", check=False)
    try:
        for words in (
            ("volume", "import", "kept", images[1], "--replace"),
            ("create", alice.config("other", ramdisk=str(images[0]))),
        ):
            assert "the host's disk is full" in alice.refused(*words)
        assert "disk is full" in lab.root(f"sscadm tenant add dave {'ab' * 32}", check=False).said
        assert shell.attempt(far_write)[0] != 0
        alice.login()
        assert set(alice.vms()) == {"vm"}
    finally:
        lab.root("rm /fill /rest")
    shell.run(far_write)
    assert first_line(shell) == "flushed"
    lab.root("systemctl restart ssc-node")
    assert [it["name"] for it in lab.sscadm("tenant list")] == [it["name"] for it in tenants]
    eventually("Udom0 to link up", lambda: alice.ssc("list", check=False).returncode == 0)


def test_a_power_cut(lab, alice, images, kept):
    with in_mid_upload(lab, alice, images[1]) as ssc:
        lab.root(f"sscadm tenant add erin {'cd' * 32}")
        lab.kill()
    lab.up()
    lab.root("sscadm tenant remove erin")
    assert "ssc login" in alice.refused("list")
    alice.login()
    assert_is_clear(ssc)
