"""Live migration: its time, and the longest silence that an outside client meets."""

import contextlib
import functools
import itertools
import json
import statistics
import subprocess
import time
from pathlib import Path

from bench.network import firewall_rules
from bench.saves import SIZES, add_slopes, fill
from dashboard.cloud import other
from moves.hosts import clear
from rig.lab import BUILD
from rig.tenant import Tenant

CHAIN = ("fw1", "fw2", "fw3")


@contextlib.contextmanager
def pinging(lab, address, figures, name):
    pinger = Path(__file__).parent / "pinger.py"
    command = [BUILD / "bin/ssc-lab", "client", "--", "python3", "-I", pinger, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=lab.env, **pipes) as process:
        assert process.stdout.readline() == "answered\n"
        yield
        figures[name] = float(process.communicate(timeout=180)[0])


class Traveller:
    """A VM that goes to and fro."""

    def __init__(self, side, shell, migrate):
        self.side, self.ip, self.migrate, self.host = side, shell.ip, migrate, "h1"
        shell.close()

    def move(self, name, *options):
        self.host, figures = other(self.host), {}
        with pinging(self.side.lab, self.ip, figures, f"{name}-downtime"):
            figures |= self.side.timed(name, self.migrate, self.host, *options)
        return figures


def move_by_steps(tenant, profile, *words):
    """Notes in `profile` the seconds of each step that `ssc migrate` announces."""
    command = [BUILD / "bin/ssc", "migrate", "vm", *words]
    with subprocess.Popen(command, env=tenant.env, stdout=subprocess.PIPE, text=True) as process:
        marks = [(line.split(), time.monotonic()) for line in process.stdout]
    assert process.returncode == 0
    profile.clear()
    for (line, start), (_, end) in itertools.pairwise(marks):
        profile[line[1]] = profile.get(line[1], 0) + end - start


def settle_in(tenant):
    """A paused domain keeps its Udom0 on each host. `first-login` is the cost of starting one."""
    for host in ("h2", "h1"):
        tenant.ssc("login", host)
        tenant.ssc("create", "-p", "sd:memscan")


def run(bench):
    for name in ("idle", "full"):
        vms = {}
        settle_in(bench.ssc.tenant)
        for side in bench.sides.values():
            shell = side.boot("vm", memory=256, vif=["" if side is bench.ssc else "bridge=xenbr0"])
            if name == "full":
                fill(shell)
            vms[side] = Traveller(side, shell, functools.partial(side.migrate, "vm"))
        bench.against_stock(lambda side, vms=vms, name=name: vms[side].move(name))
        clear(bench.ssc.tenant)
        bench.stock.clear()


def of_chains(bench):
    """Two tenants, since a tenant's commands follow its last move."""
    ssc, trials, steps = bench.ssc, {}, {}
    config = f"config={firewall_rules(ssc.folder)}"
    tenants = {"alone": (ssc.tenant, ()), "chain": (Tenant(ssc.lab, "bob"), CHAIN)}
    for label, (tenant, sds) in tenants.items():
        settle_in(tenant)
        for name in sds:
            tenant.ssc("create", "sd:firewall", f"name={name}", config)
        shell = tenant.boot("vm", memory=256, vif=[f"backend={'+'.join(sds)}" if sds else ""])
        shell.ip = shell.address()
        vm = Traveller(ssc, shell, functools.partial(move_by_steps, tenant, steps))
        trials[label] = (ssc, lambda vm=vm: vm.move("move") | steps)
    trials["stateless"] = (ssc, lambda: vm.move("move", "--without-state") | steps)
    bench.alternate(trials)
    rows = []
    for label, (tenant, sds) in tenants.items():
        clear(tenant)
        times = bench.samples[f"move-downtime/{label}"]
        spread = {"median": statistics.median(times), "low": min(times), "high": max(times)}
        rows.append({"chain": 1 + len(sds), **spread})
    (BUILD / "downtime.json").write_text(json.dumps(rows, indent=2) + "\n")


def in_sequence_or_parallel(bench):
    """Two VMs and an SD. With a right over both, it makes them one group."""
    ssc, alice, where = bench.ssc, bench.ssc.tenant, ["h1"]
    settle_in(alice)
    alice.ssc("create", "sd:memscan", "name=scan")
    for name in "ab":
        ssc.boot(name).close()
    alice.ssc("grant", "scan", "a", "VCPU")

    def move(names):
        for name in names:
            alice.ssc("--host", where[0], "migrate", name, other(where[0]), timeout=900)
        where[0] = other(where[0])

    def trial(verb, names):
        alice.ssc(verb, "scan", "b", "VCPU")
        return ssc.timed("group", move, names)

    trials = {"parallel": lambda: trial("grant", "a"), "sequence": lambda: trial("revoke", "ab")}
    bench.alternate({label: (ssc, it) for label, it in trials.items()})
    clear(alice)


def by_size(bench):
    ssc, times = bench.ssc, {}
    for size in SIZES:
        settle_in(ssc.tenant)
        fill(ssc.boot("vm", memory=size))
        times |= ssc.timed(size, ssc.migrate, "vm", "h2")
        clear(ssc.tenant)
    add_slopes(bench, "move", times)
