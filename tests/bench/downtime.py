"""downtime.py [RUNS]: how long a moving VM is silent to an outside client, for chains of 1 to 4.

A chain of N is a VM whose vif passes through N - 1 firewalls, each of which hands its state over.
"""

import contextlib
import json
import statistics
import subprocess
import sys
from pathlib import Path

from moves.hosts import clear
from rig.lab import BUILD, chosen_lab
from rig.tenant import Tenant

LENGTHS = (1, 2, 3, 4)
TARGET = 2
RULES = """
table bridge bench {
    chain forward {
        type filter hook forward priority 0; policy drop;
        ether type arp accept
        ct state established counter accept
        meta l4proto { icmp, udp } accept
    }
}
"""


def downtime(alice, address, host):
    pinger = Path(__file__).parent / "pinger.py"
    command = [BUILD / "bin/ssc-lab", "client", "--", "python3", "-I", pinger, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=alice.env, **pipes) as pinging:
        assert pinging.stdout.readline() == "answered\n"
        alice.ssc("migrate", "vm", host, timeout=900)
        return float(pinging.communicate(timeout=180)[0])


def measure(alice, length, runs):
    rules, sds = alice.lab.folder / "bench.nft", [f"fw{n}" for n in range(1, length)]
    rules.write_text(RULES)
    alice.ssc("login", "h1")
    for name in sds:
        alice.ssc("create", "sd:firewall", f"name={name}", f"config={rules}")
    shell = alice.boot("vm", vif=[f"backend={'+'.join(sds)}" if sds else ""])
    address = shell.address()
    shell.close()
    times = [downtime(alice, address, ("h2", "h1")[run % 2]) for run in range(runs)]
    clear(alice)
    return {"median": statistics.median(times), "low": min(times), "high": max(times)}


def main(runs="4"):
    rows = []
    print("Chain  Median  Lowest  Highest  (seconds)")
    with contextlib.contextmanager(chosen_lab)("--hosts", "2") as lab:
        for length in LENGTHS:
            row = measure(Tenant(lab, "alice"), length, int(runs))
            print("{:5}  {median:6.2f}  {low:6.2f}  {high:7.2f}".format(length, **row), flush=True)
            rows.append({"chain": length, **row})
    ratio = rows[-1]["median"] / rows[0]["median"]
    print(f"A chain of 4 takes {ratio:.2f} times as long as one VM. The target is {TARGET}.")
    (BUILD / "downtime.json").write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
