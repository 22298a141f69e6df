"""Who else can act for a tenant, and what another tenant's flood can do to it."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from rig.lab import BUILD
from rig.tenant import Console, Tenant

pytestmark = pytest.mark.full


@pytest.fixture
def alice(lab, alice, tmp_path):
    """In a home with one login, since `ssc admin` tells every host that it has a login for."""
    fresh = Tenant(lab, "alice", tmp_path / "alice")
    fresh.home.mkdir(mode=0o700)
    shutil.copy(alice.home / "key.pem", fresh.home)
    fresh.ssc("trust", "add", lab.folder / "trust.json")
    fresh.login()
    return fresh


def test_only_the_tenant_adds_and_removes_administrators(lab, alice, tmp_path):
    deputy = Tenant(lab, "deputy", tmp_path / "home")
    deputy.ssc("init")
    deputy.ssc("trust", "add", lab.folder / "trust.json")
    hers, his = (who.ssc("key", "public").stdout.strip() for who in (alice, deputy))
    login = ["login", lab.address, "--tenant", hers]
    assert "not among that tenant's administrators" in deputy.refused(*login)

    alice.create("vm", "-p")
    alice.ssc("admin", "add", "deputy", his)
    lab.root(f"sscadm evict {lab.udom0_of('alice')}")
    deputy.ssc(*login)
    assert set(deputy.vms()) == {"vm"}
    deputy.refused("admin", "remove", "deputy")
    deputy.ssc("unpause", "vm")
    console = Console([BUILD / "bin/ssc", "console", "vm"], deputy.env)
    console.expect("guest# ")

    alice.login()
    assert [member["key"] for member in alice.json("admin", "list")] == [his]
    alice.ssc("admin", "remove", "deputy")
    console.await_end()
    deputy.refused("list")
    assert "not among that tenant's administrators" in deputy.refused(*login)
    assert alice.vms()["vm"]["state"] == "running"
    alice.destroy_all()


def boot_with(tenant, probe, folder):
    """The shell of a VM that is named after the probe, and has it in its root folder."""
    shutil.copy(BUILD / "probe" / probe, folder)
    shell = tenant.boot(probe, disk=[f"{folder}/{probe},raw,xvda,r"])
    shell.run(f"cat /dev/xvda >/{probe}; chmod +x /{probe}")
    return shell


def test_watch_events_count_towards_a_guests_use_of_xenstore(bob, tmp_path):
    burst, rate, seconds = 6000, 200, 30
    events = int(boot_with(bob, "watcher", tmp_path).run(f"/watcher {seconds}"))
    print(f"{events} events in {seconds} s")
    assert burst < events < burst + rate * (seconds + 2)
    bob.destroy_all()


def test_a_flood_of_domb_xenstore_and_a_console_starves_nobody(alice, bob, tmp_path):
    def seconds_to_boot():
        started = time.monotonic()
        alice.boot("vm", vif=[""]).address()
        alice.destroy_all()
        return time.monotonic() - started

    def pester():
        count = 0
        while not over.is_set() and count < 1000:
            count += bob.ssc("dmesg", "flood", check=False).returncode == 0
        return count

    shell = boot_with(bob, "flood", tmp_path)
    alone = seconds_to_boot()
    shell.type("/flood 600")
    shell.expect("0{1000}")
    shell.close()
    over = Event()
    with ThreadPoolExecutor(8) as pool:
        pesterers = [pool.submit(pester) for _ in range(8)]
        try:
            flooded = seconds_to_boot()
        finally:
            over.set()
    assert all(pesterer.result() for pesterer in pesterers)
    assert "0" * 1000 in bob.ssc("dmesg", "flood").stdout[-2100:]
    print(f"a boot took {alone:.0f} s alone and {flooded:.0f} s beside the flood")
    assert flooded < 6 * alone
