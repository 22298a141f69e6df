"""The real controller on real etcd. The hosts are simulated."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from cloud.members import ALICE, BOB, TENANTS, Fault, Member, demand, report
from cloud.scale import await_all, fill, seeded, simulated_cloud


def test_a_program_is_placed_whole_or_not_at_all(cloud):
    unfit = {"new": report(9000, ready=False), "bobs": report(9000, [BOB])}
    cloud.add(h1=report(3000), h2=report(2000), large=report(9000), **unfit)
    place, plane = cloud.dashboard.place, cloud.plane
    sizes = {"web": 2000, "crypt": 500, "fw": 1000}
    joins = {"must": [("crypt", "web")], "may": [("fw", "web")]}
    assert "refused" in place("shop", demand(**joins, **sizes, db=1000))
    assert plane.stored_programs() == {}

    where = {"web": "h1", "crypt": "h1", "fw": "h2"}
    for _ in range(2):
        assert place("shop", demand(**joins, **sizes)) == {"placed": where}
    assert plane.stored_programs() == {"shop": where}
    assert cloud.dashboard.hosts()["h1"]["placed_mib"] == 2500
    apart = place("shop", demand(must=[("fw", "web")], **sizes))
    assert apart == {"refused": {"apart": {"vms": ["fw", "web"]}}}
    assert place("shop", demand(**joins, **sizes | {"web": 2200})) == {"placed": where}
    assert place("big", demand(db=5000)) == {"placed": {"db": "large"}}

    cloud.dashboard.about("release", "shop", BOB)
    assert "refused" in place("other", demand(vm=2000))
    cloud.dashboard.about("release", "shop")
    assert place("other", demand(vm=2000)) == {"placed": {"vm": "h1"}}
    assert plane.stored_programs().keys() == {"big", "other"}


def test_running_vms_stay_and_a_drained_or_avoided_host_gets_no_more(cloud):
    cloud.add(h1=report(3000), h2=report(2000), h3=report(1000))
    ask, place = cloud.dashboard.insist, cloud.dashboard.place
    known = demand(old=5000, new=100) | {"running": {"old": "h3"}}
    assert place("p", known) == {"placed": {"old": "h3", "new": "h1"}}
    assert ask({"tenants": {"host": "h3"}})[ALICE]["vms"] == 1
    assert place("q", demand(vm=100) | {"avoid": ["h1"]}) == {"placed": {"vm": "h2"}}

    ask({"drain": {"host": "h1", "drained": True}})
    cloud.plane.daemons[cloud.plane.leader()].stop()
    assert place("r", demand(vm=100)) == {"placed": {"vm": "h2"}}
    assert [name for name, host in cloud.dashboard.hosts().items() if host["drained"]] == ["h1"]
    ask({"drain": {"host": "h1", "drained": False}})
    assert place("s", demand(vm=100)) == {"placed": {"vm": "h1"}}
    with pytest.raises(Fault, match="there is no host h9"):
        ask({"drain": {"host": "h9", "drained": True}})


def test_rivals_are_never_given_the_same_room_and_a_busy_host_comes_last(cloud):
    cloud.add(busy=report(4000, busy_percent=90), idle=report(4000))
    assert cloud.dashboard.place("first", demand(vm=3000)) == {"placed": {"vm": "idle"}}
    rivals = [Member(cloud.plane.folder / "dashboard.invitation") for _ in TENANTS]
    with ThreadPoolExecutor(len(rivals)) as pool:
        decisions = pool.map(lambda by, of: by.place("p", demand(vm=1500), of), rivals, TENANTS)
        assert sum("placed" in decision for decision in decisions) == 2


def test_a_tenant_who_probes_learns_little_and_is_slowed(cloud):
    cloud.add(h1=report(2500), large=report(77_777))
    place = cloud.dashboard.place
    assert "placed" in place("settled", demand(vm=100))
    refusal = {"no-room": {"vms": ["a", "b"], "memory_mib": 3000, "oversized": False}}
    assert place("p", demand(must=[("a", "b")], a=1500, b=1500)) == {"refused": refusal}
    for gib in (5, 6, 7, 8):
        assert "placed" in place("p", demand(vm=gib << 10))
    # What fits and what does not now look alike.
    for mib in (100, 1 << 20):
        assert 60 < place("q", demand(vm=mib))["refused"]["throttled"]["seconds"] <= 120
    assert "placed" in place("settled", demand(vm=100), ALICE)
    assert "placed" in place("q", demand(vm=100), BOB)


def test_bad_requests_and_wild_reports_are_survived(cloud):
    most = (1 << 32) - 1
    wild = {"has_udom0": True, "vms": most, "memory_mib": most, "vcpus": most}
    cloud.add(
        h1=report(most, total_mib=0, busy_percent=255),
        h2=report(most, domains=most) | {"tenants": {ALICE: wild}},
    )
    for wanted, complaint in (
        (demand(), "1 to 1000 VMs"),
        (demand(**{f"vm{n}": 1 for n in range(1001)}), "not 1001"),
        (demand(vm=0), "vm has no memory"),
        (demand(must=[("vm", "ghost")], vm=1), "names ghost"),
        (demand(vm=1) | {"apart": []}, "unknown field `apart`"),
        (demand(**{"../x": 1}), "a name is"),
    ):
        with pytest.raises(Fault, match=complaint):
            cloud.dashboard.place("p", wanted)
    assert "refused" in cloud.dashboard.place("p", demand(must=[("a", "b")], a=most, b=most))
    assert cloud.dashboard.place("p", demand(vm=100)) == {"placed": {"vm": "h1"}}


def test_the_first_records_still_open(plane, found):
    plane.start_etcd()
    seat = '{"host":"h1","shape":{"memory_mib":512,"vcpus":2}}'
    plane.etcd("put", key=f"/ssc/programs/{ALICE}/shop", value=f'{{"web":{seat}}}')
    plane.etcd("put", key="/ssc/members/h1", value=f'{{"key":"{"ab" * 32}","pool":"large"}}')
    plane.init()
    key = json.loads(plane.invite("h2").read_text())["cloud"]
    settings = '"controllers":["c1:7444"],"lease_seconds":30,"large_group_mib":32768'
    plane.etcd("put", key="/ssc/cloud", value=f'{{"version":2,"key":"{key}",{settings}}}')
    assert "version 2 needs another release" in plane.refused("init")
    plane.etcd("put", key="/ssc/cloud", value=f'{{"version":1,"key":"{key}",{settings}}}')
    h1 = found().dashboard.hosts()["h1"]
    assert (h1["pool"], h1["placed_vms"], h1["placed_mib"]) == ("large", 1, 512)


@pytest.mark.full
def test_10000_vms_on_1000_simulated_hosts_break_no_constraint_and_outlive_the_leader():
    hosts, rng = seeded(1000)
    with simulated_cloud(hosts) as (plane, dashboard):
        await_all(dashboard, hosts)
        placed, _ = fill(dashboard, hosts, 10_000, rng)
        assert sum(map(len, placed.values())) == 10_000 and plane.stored_programs() == placed
        await_all(dashboard, hosts)
        before = dashboard.hosts()
        plane.daemons[plane.leader()].stop()
        await_all(dashboard, hosts)
        assert dashboard.hosts() == before
