"""The main job, as `make demo` does it, while a second tenant uses the same host."""

import pytest

from rig.lab import CHECKOUT, run
from rig.tenant import Tenant


@pytest.fixture(scope="module")
def demo(lab, bob):
    """Bob has a VM with the same name as one of alice's."""
    bobs = bob.boot("busybox", vif=[""])
    output = run([CHECKOUT / "examples/demo.sh"], env=lab.env, timeout=1200).stdout
    alice = Tenant(lab, "alice")
    yield output, alice, bobs
    alice.destroy_all()


def test_the_demo_attests_serves_a_page_and_keeps_the_secret(demo):
    output, _, _ = demo
    for shown in ("PCR 4", "<title>Welcome to nginx!", "mapped no page", "ssc-lab down"):
        assert shown in output


def test_each_tenant_sees_only_its_own_vms(demo, bob):
    _, alice, bobs_shell = demo
    hers, his = alice.vms("--all"), bob.vms("--all")
    assert (set(hers), set(his)) == ({"debian", "busybox"}, {"busybox"})
    assert hers["busybox"]["domid"] != his["busybox"]["domid"]
    assert "secret-" in alice.ssc("dmesg", "busybox").stdout
    assert "secret-" not in bob.ssc("dmesg", "busybox").stdout
    assert bobs_shell.attempt("cat /tmp/secret")[0] != 0
    assert alice.json("volume", "list") and not bob.json("volume", "list")


@pytest.mark.parametrize("verb", ["console", "dmesg", "attest", "pause", "shutdown", "destroy"])
def test_a_tenant_cannot_name_anothers_vm(demo, bob, verb):
    _, alice, _ = demo
    for name in ("debian", alice.vms()["debian"]["domid"]):
        assert "no VM" in bob.refused(verb, name)
    assert alice.vms()["debian"]["state"] == "running"


def test_the_operator_sees_domains_but_not_their_names(demo, lab):
    roles = sorted((d["tenant"] or "", d["role"]) for d in lab.sscadm("list"))
    assert roles == [
        *(("", "domb"), ("", "sdom0")),
        *(("alice", "udom0"), ("alice", "udomu"), ("alice", "udomu")),
        *(("bob", "udom0"), ("bob", "udomu")),
    ]
    everything = lab.root("sscadm list; sscadm events; xl list; xenstore-ls -f /local/domain/0")
    assert "busybox" not in everything.said


def test_debian_shuts_down_when_asked(demo):
    _, alice, _ = demo
    alice.ssc("shutdown", "-w", "debian")
    assert alice.vms("--all")["debian"]["death"] == "powered-off"
