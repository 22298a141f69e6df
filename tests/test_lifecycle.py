"""A VM's life, as its tenant and the operator see it."""

import hashlib

import pytest

from rig import kernels
from rig.lab import GUEST, eventually


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()


@pytest.mark.full
@pytest.mark.parametrize("form", ["elf", "gzip", "xz"])
def test_each_kernel_form_boots_measured_on_several_vcpus(alice, tmp_path, form):
    """The other tests boot Debian's own bzImage, which is zstd."""
    kernel = kernels.write(form, tmp_path / "kernel")
    cmdline = "console=hvc0 quiet form=" + form
    shell = alice.boot("smp", kernel=str(kernel), cmdline=cmdline, vcpus=3)
    assert shell.run("nproc") == "3"
    assert shell.run("cat /proc/cmdline") == cmdline
    measured = alice.json("attest", "smp")["vm"]
    assert (measured["kernel"], measured["ramdisk"]) == (sha256(kernel), sha256(GUEST / "initrd"))
    assert (measured["cmdline"], measured["vcpus"]) == (cmdline, 3)


def test_neither_side_can_lift_the_others_pause(lab, alice):
    def state():
        return alice.vms()["vm"]["state"]

    alice.create("vm", "-p")
    domid = alice.vms()["vm"]["domid"]
    assert lab.root(f"sscadm unpause {domid}", check=False).returncode
    # xl exits 0 whatever Xen says.
    assert "Invalid argument" in lab.root(f"xl unpause {domid}").stderr
    assert (state(), alice.vms()["vm"]["cpu_seconds"]) == ("paused", 0)
    assert "paused" in alice.refused("shutdown", "vm")

    lab.root(f"sscadm pause {domid}")
    alice.ssc("unpause", "vm")
    assert (state(), alice.vms()["vm"]["cpu_seconds"]) == ("paused-by-operator", 0)
    lab.root(f"sscadm unpause {domid}")
    assert state() == "running"
    eventually("it to run", lambda: alice.vms()["vm"]["cpu_seconds"] > 0)

    alice.ssc("pause", "vm")
    alice.ssc("pause", "vm")
    assert state() == "paused"
    alice.ssc("unpause", "vm")
    assert state() == "running"

    lab.root(f"sscadm evict {domid}")
    assert alice.vms() == {}
    assert alice.vms("--all")["vm"]["death"] == "evicted"


@pytest.mark.full
def test_a_vm_outlives_its_udom0_and_the_node_agent_and_then_reboots(lab, alice):
    alice.ssc("volume", "create", "kept", "1M")
    shell = alice.boot("vm", vif=[""], disk=["volume:kept,raw,xvda,rw"])
    address = shell.address()
    shell.run("echo first life >/dev/xvda; sync")

    lab.root(f"sscadm evict {lab.udom0_of('alice')}; systemctl restart ssc-node")
    assert "login" in alice.refused("list")
    alice.login()
    assert "first life" in alice.ssc("dmesg", "vm").stdout

    shell = alice.shell("vm", prompt="")
    alice.ssc("reboot", "vm")
    shell.expect("guest ready.*guest# ")
    assert (shell.run("head -1 /dev/xvda"), shell.address()) == ("first life", address)
    assert alice.vms()["vm"]["restarts"] == 1

    alice.ssc("shutdown", "-w", "vm")
    assert alice.vms("--all")["vm"]["death"] == "powered-off"
    alice.ssc("volume", "delete", "kept")


@pytest.mark.full
def test_a_crash_is_explained_to_the_tenant_alone(lab, alice):
    alice.create("vm", ramdisk=None, cmdline="console=hvc0 quiet root=/dev/missing")
    dead = alice.await_death("vm")
    assert dead["death"] == "crashed"
    assert dead["explanation"] in alice.ssc("list", "--all").stdout
    assert "Unable to mount root fs" in alice.ssc("dmesg", "vm").stdout
    assert "Unable to mount" not in lab.serial()


@pytest.mark.full
def test_logout_stops_an_idle_udom0(lab, bob):
    def has_udom0():
        return any(domain["tenant"] == "bob" for domain in lab.sscadm("list"))

    assert has_udom0()
    bob.ssc("logout")
    eventually("Udom0 to stop", lambda: not has_udom0())
    assert "login" in bob.refused("list")


@pytest.mark.full
def test_twenty_boots_in_a_row(lab, alice):
    alice.ssc("volume", "create", "counter", "1M")
    before = alice.holdings_at_rest()
    for boot in range(20):
        settings = {"vcpus": 1 + boot % 2, "vif": [""], "disk": ["volume:counter,raw,xvda,rw"]}
        shell = alice.boot("vm", **settings)
        assert boot == 0 or shell.run("head -1 /dev/xvda") == str(boot - 1)
        shell.run(f"echo {boot} >/dev/xvda; sync")
        shell.address()
        shell.run("ping -c1 -W10 192.0.2.1")
        alice.ssc(*(("shutdown", "-w") if boot % 4 < 2 else ("destroy",)), "vm")
    lab.await_holdings(before, 30)
    alice.ssc("volume", "delete", "counter")
