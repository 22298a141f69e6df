"""Controllers, etcd and simulated hosts fail."""

import contextlib
import itertools
import queue
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cloud.members import Fault, demand, placing, report
from rig.lab import eventually
from ssc_lab.relay import pump

PAIR = demand(must=[("a", "b")], a=10, b=10, c=10)


def test_a_host_that_is_cut_off_is_reported_lost_and_gets_no_successor(plane, found):
    plane.start_etcd()
    cloud = found(lease=5)
    cloud.add(h1=report(4000))
    where = cloud.dashboard.place("p", demand(vm=100))
    cloud.add(h2=report(3000))

    def is_lost():
        return cloud.dashboard.about("locate", "p")["vm"]["lost"]

    assert not is_lost()
    cloud.agents["h1"].stop()
    cloud.await_state("h1", "down")
    assert is_lost()
    assert cloud.dashboard.place("p", demand(vm=100)) == where == {"placed": {"vm": "h1"}}
    assert "refused" in cloud.dashboard.place("p", demand(vm=101))
    assert cloud.dashboard.place("q", demand(vm=100)) == {"placed": {"vm": "h2"}}
    cloud.revive("h1", report(4000))
    cloud.await_state("h1", "up")
    assert not is_lost()


@pytest.mark.parametrize(
    ("plane", "victim"),
    [(1, "leader"), (1, "etcd"), pytest.param(3, "member", marks=pytest.mark.full)],
    indirect=["plane"],
)
def test_a_death_amid_placements_loses_none_and_halves_none(cloud, victim):
    cloud.add(h1=report(9000), h2=report(9000))
    plane, answers, enough = cloud.plane, {}, threading.Event()

    def churn():
        """Keeps the last ten programs placed."""
        for number in itertools.takewhile(lambda _: not enough.is_set(), range(100_000)):
            answers[f"p{number}"] = cloud.dashboard.place(f"p{number}", PAIR)["placed"]
            cloud.dashboard.about("release", f"p{number - 10}")

    def goes_on():
        count = len(answers) + 5
        eventually("more placements", lambda: len(answers) > count or churning.done(), 60)

    kept = cloud.dashboard.place("kept", PAIR)["placed"]
    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            goes_on()
            plane.daemons[plane.leader() if victim == "leader" else "e1"].stop()
            if victim == "etcd":
                plane.start_etcd()
            goes_on()
        finally:
            enough.set()
        churning.result()
    expected = {"kept": kept, **dict(list(answers.items())[-10:])}
    assert plane.stored_programs() == expected
    assert sum(host["placed_vms"] for host in cloud.dashboard.hosts().values()) == 3 * len(expected)
    assert not any(vm["lost"] for vm in cloud.dashboard.about("locate", "kept").values())


@contextlib.contextmanager
def delaying(port):
    """A way to etcd that swallows one transaction when armed. Yields its URL, arm and catch."""
    armed, caught = threading.Event(), queue.Queue()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port)) as etcd,
            ):
                threading.Thread(target=pump, args=(etcd, self.request), daemon=True).start()
                while data := self.request.recv(1 << 16):
                    if armed.is_set() and b"/kv/txn" in data:
                        armed.clear()
                        return caught.put(data + self.request.makefile("rb").read())
                    etcd.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", armed, caught
        server.shutdown()


def test_etcd_refuses_a_write_that_arrives_after_its_leader_has_gone(plane, found):
    plane.start_etcd()
    port, _ = plane.members["e1"]

    def deliver(request):
        with socket.create_connection(("127.0.0.1", port)) as etcd:
            etcd.sendall(request)
            assert b" 200 " in etcd.recv(1 << 16)

    with delaying(port) as (url, armed, caught):
        plane.urls.insert(0, url)
        cloud = found(lease=15)
        cloud.add(h1=report(4000))
        cloud.await_state("dashboard", "up")
        armed.set()
        with pytest.raises(Fault, match="ask again"):
            cloud.dashboard.call(placing("late", PAIR))
        request = caught.get(timeout=10)
        assert "placed" in cloud.dashboard.place("next", PAIR)
        deliver(request)
        assert plane.stored_programs().keys() == {"next"}

        # The control: the same bytes are a write that etcd would take from that leader.
        deliver(request.replace(b'"compare"', b'"ignored"'))
        assert plane.stored_programs().keys() == {"next", "late"}
