"""A tenant's usual work, through a dashboard, with its domains on two hosts."""

import json
import secrets
import time

import pytest

from dashboard.cloud import HOSTS, domains, host_of, hosts_with
from rig.lab import eventually
from rig.tenant import Tenant

pytestmark = pytest.mark.full

MARKER = secrets.token_hex(16)
ONE, TWO = 192, 200
# That of sd:vault and sd:switch, and of a tunnel's end.
SD = 160
REPORT_SECONDS = 12


@pytest.fixture(autouse=True)
def afterwards(lab, alice):
    yield
    alice.destroy_all()
    for host in HOSTS:
        lab.root(f"sscadm drain {host} --undo")


def test_a_private_network_and_the_public_one_span_hosts(lab, alice):
    one = alice.boot("one", memory=ONE, vif=["", "network=back"])
    two = alice.boot("two", memory=TWO, vif=["", "network=back", "network=else"])
    for shell, number in ((one, 1), (two, 2)):
        shell.run(f"ip address add 10.0.0.{number}/24 dev eth1; ip link set eth1 up")
    two.run("ip address add 10.0.1.2/24 dev eth2; ip link set eth2 up")
    one.run("ip address add 10.0.1.1/24 dev eth1; echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
    two.run("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
    addresses = [one.address(), two.address()]
    if host_of(lab, ONE) == host_of(lab, TWO):
        alice.ssc("migrate", "two")
        two.reattach()
    assert host_of(lab, ONE) != host_of(lab, TWO) and addresses[0] != addresses[1]
    one.run("timeout 120 sh -c 'until ping -c 1 -W 2 -s 1472 10.0.0.2; do :; done'")
    one.run(f"ping -c 1 -w 30 {addresses[1]}")
    assert one.attempt("ping -c 1 -w 6 10.0.1.2")[0] != 0
    assert [sd["name"] for sd in alice.json("sd", "list")] == ["switch"]


def test_a_vault_serves_a_disk_from_another_host_whichever_of_them_moves(lab, alice, tmp_path):
    alice.ssc("volume", "create", "data", "16M", "--for", "vault")
    alice.ssc("create", "sd:vault")
    disk = ["vdev=xvda, backend=vault, target=volume:data"]
    shell = alice.boot("vm", memory=ONE, disk=disk)

    def round_trip(block):
        shell.run(f"echo {MARKER} | dd of=/dev/xvda bs=4k seek={block} conv=fsync")
        read = f"dd if=/dev/xvda bs=4k count={block + 1} iflag=direct status=none"
        assert shell.run(f"{read} | grep -ac {MARKER}") == str(block + 1)

    round_trip(0)
    for block, mover in enumerate(("vault", "vm", "vm"), 1):
        alice.ssc("migrate", mover)
        # Apart, there are two ends of a tunnel as well.
        assert len(hosts_with(lab, SD)) == (1 if block == 2 else 3)
        shell.reattach()
        round_trip(block)
    alice.ssc("reboot", "vm")
    shell.expect("guest ready.*guest# ")
    round_trip(4)
    assert lab.root(f"grep -c {MARKER} {alice.volume_file('data')}", check=False).stdout == "0\n"
    alice.ssc("shutdown", "-w", "vm")
    alice.destroy_all()
    alice.ssc("volume", "export", "data", tmp_path / "data")
    assert (tmp_path / "data").read_bytes().count(MARKER.encode()) == 5


def test_a_vm_with_a_vtpm_is_saved_restored_moved_and_watched(lab, alice, tmp_path):
    shell = alice.boot("vm", memory=ONE, vtpm=1, vif=[""])
    shell.run(f"echo {MARKER} >/tmp/mark")
    address, measured = shell.address(), alice.json("attest", "vm")["vm"]
    alice.ssc("pause", "vm")
    assert alice.states()["vm"] == "paused"
    assert "is paused" in alice.refused("migrate", "vm")
    home = host_of(lab, ONE)
    assert "paused" in lab.root(f"sscadm drain {home} --dry-run", check=False).stdout
    alice.ssc("unpause", "vm")
    alice.ssc("save", "vm", tmp_path / "vm.save")
    assert alice.states() == {}
    alice.ssc("restore", tmp_path / "vm.save")

    alice.ssc("create", "sd:memscan", "name=scan")
    alice.ssc("migrate", "vm")
    assert len(domains(lab, host_of(lab, ONE))) == 3
    alice.ssc("grant", "scan", "vm", "KERN_MEM", "VCPU")
    assert len(domains(lab, host_of(lab, ONE))) == 4
    assert "init" in alice.ssc("sd", "call", "scan", "ps", "vm").stdout
    shell.reattach()
    assert (shell.run("cat /tmp/mark"), shell.address()) == (MARKER, address)
    assert alice.json("attest", "vm")["vm"]["vtpm"] == measured["vtpm"]
    assert MARKER in alice.ssc("dmesg", "vm").stdout


def test_the_dashboards_quota_holds_for_the_whole_cloud(lab, alice):
    lab.root(f"sscadm tenant set alice --memory {ONE + 100}M", "d1")
    alice.create("one", "-p", memory=ONE)
    assert f"your VMs have {ONE}" in alice.refused("create", alice.config("two", memory=TWO))
    lab.root("sscadm tenant set alice --memory none", "d1")


def test_rebalance_evens_the_hosts_out_and_a_drain_names_what_it_cannot_move(lab, alice):
    eventually("the dashboard to leave", lambda: not any(domains(lab, host) for host in HOSTS))
    lab.root("sscadm drain h2")
    for name in ("a", "b", "c"):
        alice.boot(name, memory=ONE).close()
    lab.root("sscadm drain h2 --undo")
    time.sleep(REPORT_SECONDS)
    assert "would move to h2" in lab.root("sscadm rebalance --dry-run").stdout
    assert hosts_with(lab, ONE) == ["h1"] * 3
    lab.root("sscadm rebalance", timeout=900)
    assert hosts_with(lab, ONE) == ["h1", "h1", "h2"]
    time.sleep(REPORT_SECONDS)
    assert lab.sscadm("rebalance") == []

    direct = Tenant(lab, "alice")
    direct.ssc("login", "h2")
    direct.create("own", "-p", memory=TWO)
    done = lab.root("sscadm drain h2 --dry-run --json", check=False)
    fates = {it["memory_mib"]: it.get("blocked") or it["to"] for it in json.loads(done.stdout)}
    assert (done.returncode, fates) == (1, {TWO: "unmanaged", ONE: "h1"})
    direct.ssc("destroy", "own")


def assert_no_transit_reaches_the_meter(lab, alice):
    direct = Tenant(lab, "alice")
    direct.login()
    for name in ("a", "b"):
        direct.ssc("create", "sd:crypt", f"name={name}")

    def lay(hub, sd):
        vif = {"device": {"vif": 0}, "kind": {"vif": {"mac": "00:16:3e:00:00:01"}}}
        transit = {"number": 1, "vm": "vm", **vif, "hub": hub, "sd": sd, "returns": True}
        return alice.ask({"vm": {"transits": [transit]}}, lab.address)

    assert lay("a", "b") == {"Ok": None}
    assert [lay(*pair)["Err"]["cause"] for pair in (("a", "meter"), ("meter", "b"))] == ["mtsd"] * 2
    direct.destroy_all(keep=["meter"])
    direct.ssc("logout")


def test_the_meter_adds_up_the_hosts(lab, alice):
    for host in (*HOSTS, "d1"):
        lab.root("sscadm mtsd offer alice mtsd:meter", host)
    alice.ssc("mtsd", "offers")
    alice.ssc("mtsd", "accept", "meter")
    shell = alice.boot("vm", memory=ONE, vif=[""])
    shell.run("cd /tmp; head -c 1000000 /dev/zero >index.html; httpd")
    address = shell.address()
    assert lab.http_status(address, seconds=100) == 200
    alice.ssc("migrate", "vm")
    assert lab.http_status(address, seconds=100) == 200

    def sent(report):
        return report["total"]["sent_bytes"]

    eventually("the meters' readings", lambda: sent(alice.json("mtsd", "report", "meter")) > 2e6)
    own = [lab.root("sscadm mtsd report alice meter --json", host).stdout for host in HOSTS]
    assert all(1e6 < sent(json.loads(report)) < 1.5e6 for report in own)
    report = alice.json("mtsd", "report", "meter")
    assert sent(report) < 3e6 and list(report["names"].values()) == ["vm"]
    assert [vm["domid"] for vm in report["vms"]] == [alice.vms()["vm"]["domid"]]

    alice.ssc("migrate", "vm")
    alice.ssc("destroy", "vm")
    eventually("the dashboard to leave", lambda: len(domains(lab, "h1")) == 1)
    assert_no_transit_reaches_the_meter(lab, alice)
    for host in (*HOSTS, "d1"):
        lab.root("sscadm mtsd release alice meter", host)
    assert "is released" in alice.ssc("mtsd", "release", "meter").stdout
    assert not [it for host in HOSTS for it in domains(lab, host) if it["role"] == "mtsd"]
