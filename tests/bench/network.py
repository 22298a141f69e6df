"""TCP in Mbit/s and round trips in ms, between a guest and the outside client."""

import functools
import json
import re

from dashboard.cloud import Customer, await_hosts, host_of
from rig.lab import CHECKOUT, CLIENT, eventually
from rig.tenant import Tenant

FIREWALL = """
table bridge bench {
    chain forward {
        type filter hook forward priority 1; policy drop;
        ct state established counter accept
        ether type arp accept
        meta l4proto { icmp, udp } accept
        tcp dport { 80, 5201, 5202 } accept
    }
}
"""
IDS_RULES = CHECKOUT / "examples/shop/ids.rules"
# What each must refuse, to show that it is in the way.
REFUSED = {"firewall": ":81/", "ids": "/x.bak"}
# In a copy of sd:ids's files.
SURICATA = """
    for name in dev proc sys; do mkdir -p $name; mount --bind /$name $name; done; mkdir -p tmp run
    sed -i 's/unix_stream/regular/' sd/suricata.yaml; modprobe br_netfilter; nft -f sd/queue.nft
    (chroot . /usr/bin/suricata -c /sd/suricata.yaml -q 0 -S /rules >log 2>&1 &)
    until grep -q 'Engine started' log; do sleep 1; done
"""
IPERF = ("iperf3", "--time", 3, "--congestion", "cubic", "--json")
# TCP sends a millisecond's worth in each packet. An emulated hop takes about that long for one
# packet, so a slow start would keep itself slow.
LARGE_PACKETS = "echo 44 >/proc/sys/net/ipv4/tcp_min_tso_segs"


def firewall_rules(folder):
    (folder / "bench.nft").write_text(FIREWALL)
    return folder / "bench.nft"


def plain_rules(folder):
    """The example's, without the variables and broken lines that Suricata would not read."""
    text = IDS_RULES.read_text().replace("\\\n", "").replace("$SHOP", "192.0.2.0/24")
    rules = [line for line in text.replace("$WEB", "80").splitlines() if "sid:" in line]
    (folder / "rules").write_text("\n".join([*rules, ""]))
    return folder / "rules"


def serve(shell):
    shell.run("cd /tmp; echo page | tee index.html x.bak; httpd; httpd -p 81")
    # One for each way, since a server is deaf for a moment after each test.
    shell.run("iperf3 -s -D; iperf3 -s -D -p 5202")
    shell.run(LARGE_PACKETS)
    return shell


def check_guarded(lab, shell, kind):
    eventually("the guest to answer", lambda: lab.http_status(shell.ip, seconds=3) == 200)
    assert lab.http_status(shell.ip, REFUSED[kind], seconds=3) == 0


def traffic(side, shell, kind):
    figures = {}
    side.lab.client("sh", "-c", LARGE_PACKETS)
    # iperf3 counts whole blocks, and an IDS passes only a few of the usual size.
    block = ["--length", "8K"] if kind.endswith("ids") else []
    for way, options in (("in", block), ("out", [*block, "-R", "-p", 5202])):
        with side.profiled(f"{kind}-{way}"):
            done = side.lab.client(*IPERF, "--client", shell.ip, *options)
        received = json.loads(done.stdout)["end"]["sum_received"]
        figures[f"{kind}-{way}"] = received["bits_per_second"] / 1e6
    with side.profiled(f"{kind}-rtt"):
        times = re.findall(r"time=([\d.]+)", shell.run(f"ping -A -c 101 {CLIENT} >log; cat log"))
    return figures | {f"{kind}-rtt": sorted(map(float, times))[len(times) // 2]}


def compare(bench, kind, ours, name):
    """`ours` is behind the SD. Here dom0 gets the same service."""
    stock = bench.stock
    theirs = serve(stock.boot("vm", **bench.guest, vif=["bridge=xenbr0"]))
    if kind == "firewall":
        stock.lab.root("nft -f -", stdin=FIREWALL)
    else:
        stock.unpack("sd-ids", "ids")
        stock.lab.put(plain_rules(stock.lab.folder), "ids/rules")
        stock.lab.root(f"cd ids; {SURICATA}")
    shells = {bench.ssc: ours, stock: theirs}
    for side, shell in shells.items():
        check_guarded(side.lab, shell, kind)
    bench.against_stock(lambda side: traffic(side, shells[side], name))
    stock.root("nft flush ruleset; pkill Suricata; umount ids/dev ids/proc ids/sys; true")
    stock.root("modprobe -r br_netfilter")
    stock.clear()


def configs(ssc):
    return {"firewall": firewall_rules(ssc.folder), "ids": plain_rules(ssc.folder)}


def run(bench):
    ssc = bench.ssc
    for kind, config in configs(ssc).items():
        ssc.tenant.ssc("create", f"sd:{kind}", f"config={config}")
        compare(bench, kind, serve(ssc.boot("vm", **bench.guest, vif=[f"backend={kind}"])), kind)
        ssc.clear()

    bob = Tenant(ssc.lab, "bob")
    bob.login()
    bob.agree("meter")
    shells = {"plain": ssc.boot("vm", **bench.guest, vif=[""])}
    shells["meter"] = bob.boot("vm", **bench.guest, vif=[""])
    shells["meter"].ip = shells["meter"].address()
    trials = {n: functools.partial(traffic, ssc, serve(it), "tcp") for n, it in shells.items()}
    bench.alternate({name: (ssc, trial) for name, trial in trials.items()})
    ssc.clear()
    bob.destroy_all(keep=["meter"])
    bob.ssc("mtsd", "release", "meter")
    ssc.lab.root("sscadm mtsd release bob meter")


def across_hosts(bench):
    ssc, lab = bench.ssc, bench.ssc.lab
    await_hosts(lab)
    ssc.tenant.ssc("logout")
    alice = ssc.tenant = Customer(lab, "alice")
    alice.login()
    for kind, config in configs(ssc).items():
        alice.ssc("create", f"sd:{kind}", f"config={config}", "memory=448")
        shell = serve(ssc.boot("vm", **bench.guest, vif=[f"backend={kind}"]))
        if host_of(lab, 448) == host_of(lab, bench.guest["memory"]):
            alice.ssc("migrate", kind)
        compare(bench, kind, shell, f"remote-{kind}")
        ssc.clear()
