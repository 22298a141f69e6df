"""Makes and ends many VMs on two hosts, moves one to and fro, and checks that nothing is left."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig.lab import BUILD, CHECKOUT, RebuiltLab, built
from rig.tenant import Tenant
from soak import census

TENANTS = {"h1": "alice", "h2": "bob"}
# VMs that one pair of SDs serves before it is replaced.
SHIFT = 10
RULES = f"config={CHECKOUT / 'examples/shop/firewall.nft'}"
# The SDs' kernel boots in a fraction of the time of Debian's.
GUEST = {
    "kernel": str(BUILD / "release/service-vmlinuz"),
    "memory": 64,
    "vif": ["backend=firewall"],
}
CONTROLS = {
    "free-pages",
    "xenstore-nodes",
    "d0-event-channels",
    "d0-grants-offered",
    "d1-grants-mapped",
}
PLAIN = "volume:plain,raw,xvda,rw"
ENCRYPTED = "vdev=xvdb, backend=crypt, target=volume:secret"


def use(shell, disks):
    """Real traffic, so that each ring is mapped. This kernel does not wait for its devices."""
    steps = [f"until [ -b /dev/{it} ]; do sleep 0.1; done; date >/dev/{it}; sync" for it in disks]
    steps.append("until ip link set eth0 up; do sleep 0.1; done; udhcpc -qf -T 1 -A 1 -s /bin/true")
    shell.run(f"(set -e; {'; '.join(steps)})")


def cycles(tenant, host, count, midway=lambda: None):
    tenant.ssc("login", host)
    for number in range(count):
        if number % SHIFT == 0:
            tenant.destroy_all()
            tenant.ssc("create", "sd:firewall", RULES)
            tenant.ssc("create", "sd:crypt")
            print(f"  {host}: cycle {number + 1} of {count}")
        shell = tenant.boot("vm", **GUEST, disk=[PLAIN, ENCRYPTED])
        use(shell, ["xvda", "xvdb"])
        midway()
        tenant.ssc("destroy", "vm")
        tenant.consoles.pop().close()
    tenant.destroy_all()
    tenant.ssc("logout")


def moves(tenant, count):
    tenant.ssc("login", "h1")
    tenant.ssc("create", "sd:firewall", RULES)
    tenant.boot("vm", **GUEST, disk=[PLAIN]).run("echo 0 >/tmp/moves")
    for number in range(count):
        tenant.ssc("migrate", "vm", f"h{2 - number % 2}")
        shell = tenant.shell("vm", prompt="")
        assert shell.run(f"cat /tmp/moves; echo {number + 1} >/tmp/moves") == str(number)
        use(shell, ["xvda"])
        print(f"  move {number + 1} of {count}")
    for host in TENANTS:
        tenant.ssc("login", host)
        tenant.destroy_all()
        tenant.ssc("logout")


def soak(lab, asked):
    """Returns whether the hosts are as they were after one round of everything."""
    tenants = {host: Tenant(lab, name) for host, name in TENANTS.items()}
    busy = {}

    def warm_up(host):
        lab.put(built("census") / "census", host=host)
        tenants[host].ssc("login", host)
        tenants[host].ssc("volume", "create", "plain", "1M")
        tenants[host].ssc("volume", "create", "secret", "1M", "--for", "crypt")
        cycles(tenants[host], host, 1, lambda: busy.update({host: census.take(lab, host)}))

    with ThreadPoolExecutor() as pool:
        list(pool.map(warm_up, TENANTS))
        moves(tenants["h1"], 2)
        before = {host: census.at_rest(lab, host) for host in TENANTS}
        for host in TENANTS:
            unseen = CONTROLS - census.leaks(before[host], busy[host])
            assert not unseen, f"a running VM does not show in {unseen}"
        share = -(-asked.cycles // len(TENANTS))
        list(pool.map(lambda host: cycles(tenants[host], host, share), TENANTS))
    moves(tenants["h1"], asked.moves)

    is_clean = True
    for host in TENANTS:
        after = census.returned(lab, host, before[host])
        leaks = census.leaks(before[host], after)
        print(f"\n{host:24}{'Before':>8}{'Busy':>8}{'After':>8}")
        for name in before[host] | after:
            counts = "".join(f"{it.get(name, 0):8}" for it in (before[host], busy[host], after))
            print(f"{name:24}{counts}{'  LEAK' * (name in leaks)}")
        is_clean &= not leaks
    return is_clean


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--cycles", type=int, default=300, help="on both hosts together")
    parser.add_argument("--moves", type=int, default=20)
    asked, started = parser.parse_args(), time.monotonic()
    image = built("counted-image") / "ssc.efi"
    with tempfile.TemporaryDirectory(prefix="ssc-soak-") as folder:
        lab = RebuiltLab(Path(folder), image, BUILD / "host/sdom0.img", "--hosts", "2")
        try:
            lab.up()
            is_clean = soak(lab, asked)
        finally:
            lab.down()
    work = f"{asked.cycles} cycles and {asked.moves} moves"
    minutes = (time.monotonic() - started) / 60
    print(f"\n{work} took {minutes:.0f} minutes, and left {'nothing' if is_clean else 'a leak'}.")
    return int(not is_clean)


sys.exit(main())
