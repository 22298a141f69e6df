"""Fills a cloud of simulated hosts with seeded programs, and checks each answer by itself."""

import contextlib
import multiprocessing
import random
import resource
import time
from collections import Counter

from cloud.members import TENANTS, Agent, Member, demand, placing, report
from cloud.plane import control_plane
from rig.lab import eventually

LARGE_MIB = 16 << 10


def inventory(count, rng):
    """Each host's pool and report. One in ten is large, and each knows most of the tenants."""
    hosts = {}
    for number in range(count):
        pool = "general" if number % 10 else "large"
        gib = rng.choice((16, 24, 32) if pool == "general" else (64, 96))
        hosts[f"h{number}"] = pool, report(gib << 10, rng.sample(TENANTS, len(TENANTS) - 2))
    return hosts


def program(size, rng, is_large):
    """A tree of constraints. Returns the demand, and its groups."""
    memory, must, may, groups = {}, [], [], []
    for vm in (f"vm{number}" for number in range(size)):
        memory[vm] = rng.choice((128, 256, 512, 1024, 2048))
        if groups and rng.random() < 0.6:
            group = rng.choice(groups)
            must.append((vm, rng.choice(group)))
            group.append(vm)
        else:
            may += [(vm, rng.choice(groups)[0])] if groups else []
            groups.append([vm])
    if is_large:
        memory["vm0"] = LARGE_MIB + 1024
    return demand(must, may, **memory), groups


def _simulate(files, hosts):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    for agent in [Agent(files[name], said) for name, (_, said) in hosts.items()]:
        agent.join()


@contextlib.contextmanager
def simulated_cloud(hosts):
    with control_plane() as plane:
        plane.start_etcd()
        plane.init("--large-group", f"{LARGE_MIB}M")
        files = {name: plane.invite(name, pool) for name, (pool, _) in hosts.items()}
        plane.start("c1")
        plane.start("c2")
        # In a process of their own, so that they hold no lock of the timed client's.
        agents = multiprocessing.get_context("fork").Process(target=_simulate, args=(files, hosts))
        agents.start()
        try:
            yield plane, Member(plane.invite("dashboard", "dashboard"))
        finally:
            agents.kill()
            agents.join()


def await_all(dashboard, hosts):
    """The dashboard reports too, so that the leader waits for nobody."""

    def is_whole():
        dashboard.insist({"report": report(0)})
        return sum(host["state"] == "up" for host in dashboard.hosts().values()) > len(hosts)

    eventually("every host to report", is_whole)


def fill(dashboard, hosts, vms, rng):
    """Returns each program's hosts, and the seconds that each took."""
    placed, times, used = {}, [], Counter()
    while vms:
        name, tenant = f"p{len(placed)}", TENANTS[len(placed) % len(TENANTS)]
        wanted, groups = program(min(vms, rng.randint(1, 9)), rng, len(placed) % 61 == 0)
        vms -= len(wanted["vms"])
        began = time.perf_counter()
        decision = dashboard.call(placing(name, wanted, tenant))
        times.append(time.perf_counter() - began)
        placed[name] = where = decision["placed"]
        assert where.keys() == wanted["vms"].keys()
        for group in groups:
            (host,) = {where[vm] for vm in group}
            memory = sum(wanted["vms"][vm]["memory_mib"] for vm in group)
            pool, said = hosts[host]
            used[host] += memory
            assert pool == ("large" if memory > LARGE_MIB else "general")
            assert tenant in said["tenants"] and used[host] <= said["free_mib"]
    return placed, times


def seeded(count):
    rng = random.Random(count)
    return inventory(count, rng), rng
