"""What the operator keeps: weights and caps, usage figures, quotas, and a record for tenants."""

import shlex
from contextlib import contextmanager

import pytest

from rig.lab import packaged, run

pytestmark = pytest.mark.full

BLOB = 750_000
RATE = 2_000_000

# Asks Xen itself, past the node agent.
READ_SHARE = """
import ctypes, glob, sys
xc = ctypes.CDLL(glob.glob("/usr/lib/x86_64-linux-gnu/libxenctrl*.so*")[0])
xc.xc_interface_open.restype = ctypes.c_void_p
xen, share = ctypes.c_void_p(xc.xc_interface_open(None, None, 0)), (ctypes.c_uint16 * 2)()
assert xc.xc_sched_credit2_domain_get(xen, int(sys.argv[1]), share) == 0
print(*share)
"""


class Guest:
    """alice's VM, with a disk, and a web server that gives and takes BLOB bytes."""

    def __init__(self, lab, alice):
        self.lab, self.alice = lab, alice
        self.shell = alice.boot("vm", vif=[""], disk=["volume:metered,raw,xvda,rw"])
        self._settle()

    def _settle(self):
        self.domid = self.alice.vms()["vm"]["domid"]
        self.url = f"http://{self.shell.address()}"
        self.shell.run(
            f"mkdir /tmp/cgi-bin; cd /tmp; head -c {BLOB} /dev/zero >blob; "
            f"printf '#!/bin/sh\\nn=$(head -c {BLOB} | wc -c)\\necho; echo $n' >cgi-bin/count; "
            "chmod +x cgi-bin/count; httpd"
        )

    def reboot(self):
        old = self.domid
        self.alice.ssc("reboot", "vm")
        self.shell.expect("guest ready.*guest# ")
        self._settle()
        assert self.domid != old

    def _curl(self, path, *options, stdin=""):
        command = ["curl", "-sSf", "-m", "60", "-w", "%{stderr}%{time_total}", *options]
        done = self.lab.client(*command, f"{self.url}/{path}", stdin=stdin)
        return done.stdout, BLOB * 8 / float(done.stderr)

    def send(self):
        """The guest's rate in bits a second, as for `receive`."""
        body, rate = self._curl("blob")
        assert len(body) == BLOB
        return rate

    def receive(self):
        options = ["-H", "Expect:", "--data-binary", "@-"]
        body, rate = self._curl("cgi-bin/count", *options, stdin="x" * BLOB)
        assert int(body) == BLOB
        return rate

    def figures(self):
        return row(self.lab.sscadm("top")["domains"], domid=self.domid)

    @contextmanager
    def spinning(self):
        self.shell.run("(yes >/dev/null &)")
        try:
            yield
        finally:
            self.shell.run("killall yes")


@pytest.fixture(scope="module")
def guest(lab, alice):
    alice.ssc("volume", "create", "metered", "4M")
    try:
        yield Guest(lab, alice)
    finally:
        alice.destroy_all()
        alice.ssc("volume", "delete", "metered")


@contextmanager
def terms(lab, **options):
    """alice's, for a while."""

    def set_all(values):
        words = (f"--{name.replace('_', '-')} {value}" for name, value in values.items())
        lab.root(f"sscadm tenant set alice {' '.join(words)}")

    try:
        set_all(options)
        yield
    finally:
        set_all({name: 256 if name == "weight" else "none" for name in options})


def row(rows, **wanted):
    (found,) = (one for one in rows if wanted.items() <= one.items())
    return found


def is_at_the_limit(rate):
    return 0.6 * RATE < rate < 1.1 * RATE


def test_a_weight_and_a_cap_reach_xen_and_bad_ones_do_not(lab, guest):
    sched = f"sscadm sched {guest.domid}"
    read = f"python3 -S -c {shlex.quote(READ_SHARE)} {guest.domid}"
    done = lab.root(
        f"{sched} --weight 512 --cap 70; "
        f"{sched} --cap 101; sscadm sched 1 --cap 5; sscadm sched 30000 --cap 5; "
        f"{read}; {sched} --weight 256 --cap none"
    )
    lines = [line.split() for line in done.stdout.splitlines()]
    assert lines[1] == [str(guest.domid), "udomu", "alice", "1", "512", "70%"]
    assert lines[2] == ["512", "70"]
    assert lines[4][-2:] == ["256", "-"]
    for complaint in ("give at most 100", "domain 1 is the host's own", "no domain 30000"):
        assert complaint in done.stderr
    event = lab.sscadm("events --tenant alice")[-1]
    assert (event["action"], event["domid"], event["cause"]) == ("sched", guest.domid, None)


def test_the_net_rate_holds_what_a_guest_sends(lab, guest):
    with terms(lab, net_rate="2Mbit"):
        assert is_at_the_limit(guest.send())
    assert guest.send() > 2 * RATE


def test_top_counts_what_a_guest_does(lab, guest):
    guest.shell.run("dd if=/dev/zero of=/dev/xvda bs=1M count=2 conv=fsync")
    guest.send()
    with guest.spinning():
        top = lab.sscadm("top")
    vm, total = row(top["domains"], domid=guest.domid), row(top["tenants"], tenant="alice")
    udom0 = row(top["domains"], tenant="alice", role="udom0")
    assert 50 < vm["cpu_percent"] < 110
    assert udom0["cpu_percent"] < 50
    assert all(domain["cpu_seconds"] > 0 for domain in top["domains"][:2])
    assert vm["bytes"]["disk_written"] == 2 << 20
    assert vm["bytes"]["net_sent"] > BLOB > vm["bytes"]["net_received"] > 0
    assert vm["memory_mib"] == 192
    assert (total["memory_mib"], total["bytes"]) == (192 + udom0["memory_mib"], vm["bytes"])


def test_top_gives_rates_and_prints_once_on_a_pipe(lab, guest):
    assert guest.figures()["bytes_per_second"]["disk_read"] == 0
    read = "dd if=/dev/xvda of=/dev/null bs=64k iflag=direct"
    guest.shell.run(f"touch /tmp/busy; (while [ -e /tmp/busy ]; do {read}; done 2>/dev/null &)")
    try:
        assert guest.figures()["bytes_per_second"]["disk_read"] > 64 << 10
    finally:
        guest.shell.run("rm /tmp/busy")
    shown = lab.root("sscadm top | cat", timeout=60).stdout
    assert shown.count("TENANT") == 1 and "\x1b" not in shown
    assert ["-", "total", "alice"] in [line.split()[:3] for line in shown.splitlines()]


def test_prometheus_accepts_the_metrics_and_they_follow_a_guest(lab, guest, tmp_path):
    def scrape():
        text = lab.root("umask 077; sscadm metrics -o /tmp/ssc.prom && cat /tmp/ssc.prom").stdout
        samples = (line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
        return text, {series: float(value) for series, value in samples}

    def promtool(text):
        command = packaged("promtool", "promtool", "check", "metrics")
        return run(command, stdin=text, cwd=tmp_path, check=False)

    vm = f'domid="{guest.domid}",role="udomu",tenant="alice"'
    quota = 'ssc_tenant_memory_quota_bytes{tenant="alice"}'
    _, before = scrape()
    guest.shell.run("dd if=/dev/zero of=/dev/xvda bs=1M count=3 conv=fsync")
    with terms(lab, memory="1G"):
        text, after = scrape()
    checked = promtool(text)
    assert (checked.returncode, checked.said) == (0, "")
    assert promtool(text.replace('"', "")).returncode != 0
    written = f"ssc_domain_disk_written_bytes_total{{{vm}}}"
    assert after[written] - before[written] == 3 << 20
    assert after[f'ssc_domain_state{{{vm},state="running"}}'] == after["ssc_host_enrolled"] == 1
    assert after['ssc_tenant_memory_bytes{tenant="alice"}'] == 192 << 20
    assert quota not in before and after[quota] == 1 << 30
    assert lab.root("stat -c %a /tmp/ssc.prom").stdout == "644\n"
    assert "cannot write /no/ssc.prom" in lab.root("! sscadm metrics -o /no/ssc.prom").stderr


def test_a_tenant_reads_what_the_operator_did_to_it_and_to_nobody_else(lab, alice, bob, guest):
    alice.create("victim", "-p")
    domid = alice.vms()["victim"]["domid"]
    alices, bobs = alice.json("audit"), bob.json("audit")
    assert alices[0]["action"] == bobs[0]["action"] == "tenant-add"
    lab.root(
        f"sscadm pause {domid} && sscadm unpause {domid} && ! sscadm sched {domid} --cap 101 && "
        f"sscadm evict {domid} && sscadm tenant set bob --vcpus none && systemctl restart ssc-node"
    )
    lab.sscadm("info")
    guest.shell = alice.shell("vm", prompt="")
    new = alice.json("audit")[len(alices) :]
    assert [(entry["action"], entry["domid"], entry["cause"]) for entry in new] == [
        ("operator-pause", domid, None),
        ("operator-unpause", domid, None),
        ("sched", domid, "bad-request"),
        ("evict", domid, None),
    ]
    assert [entry["action"] for entry in bob.json("audit")[len(bobs) :]] == ["tenant-set"]
    assert lab.sscadm(f"events --request {new[-1]['request']}")[0]["action"] == "evict"
    alice.ssc("destroy", "victim")


def test_a_cap_slows_a_guest_and_a_reboot_escapes_neither_it_nor_the_net_rate(lab, guest):
    def cpu_percent():
        with guest.spinning():
            return guest.figures()["cpu_percent"]

    assert cpu_percent() > 75
    with terms(lab, weight=300, cap=50, net_rate="2Mbit"):
        assert 25 < cpu_percent() < 60
        guest.reboot()
        assert 25 < cpu_percent() < 60
        shares = lab.sscadm("sched")
        vm, udom0 = row(shares, domid=guest.domid), row(shares, tenant="alice", role="udom0")
        assert (vm["weight"], vm["cap"], udom0["weight"], udom0["cap"]) == (300, 50, 300, 0)
        assert guest.send() < 1.1 * RATE
    assert cpu_percent() > 75


def test_the_net_rate_holds_both_ways_and_a_restarted_agent_puts_it_back(lab, alice, guest):
    interfaces = lab.root("ls /sys/class/net").stdout
    bridge = row(lab.sscadm("tenant list"), name="alice")["bridge"]
    with terms(lab, net_rate="2Mb/s"):
        assert alice.json("info")["account"]["net_bits_per_second"] == RATE
        assert is_at_the_limit(guest.receive())
        lab.root(f"tc qdisc delete dev {bridge} root && tc qdisc delete dev {bridge} ingress")
        lab.root("systemctl restart ssc-node")
        guest.shell = alice.shell("vm", prompt="")
        assert is_at_the_limit(guest.receive()) and is_at_the_limit(guest.send())
    assert guest.receive() > 2 * RATE and guest.send() > 2 * RATE
    assert lab.root("ls /sys/class/net").stdout == interfaces


def test_the_vcpu_quota(lab, alice, guest):
    with terms(lab, vcpus=2):
        error = alice.refused("create", alice.config("second", vcpus=2))
        assert "your quota is 2 vCPUs, your VMs have 1, and this one needs 2; stop a VM" in error
        alice.create("second", "-p", vcpus=1)
        alice.ssc("destroy", "second")


def test_the_disk_quota(lab, alice):
    with terms(lab, disk="100G"):
        error = alice.refused("volume", "create", "large", "101G")
        assert "your disk quota is 100 GiB" in error and "this needs 101 GiB; delete" in error
        alice.ssc("volume", "create", "large", "50G")
        alice.ssc("volume", "delete", "large")
