"""Controllers, etcd and hosts that fail under a dashboard."""

import subprocess

import pytest

from dashboard.cloud import await_hosts, domains, host_of, hosts_with, other
from rig.lab import BUILD, eventually

pytestmark = pytest.mark.full

KEPT, NEW = 200, 192


@pytest.fixture(scope="module")
def kept(lab, alice):
    """A VM that serves throughout."""
    shell = alice.boot("kept", memory=KEPT, vif=[""])
    shell.run("cd /tmp; echo kept >index.html; httpd")
    shell.ip = shell.address()
    return shell


@pytest.fixture
def program(alice, tmp_path):
    file = tmp_path / "new.ssc"
    file.write_text(
        f'VM new, scan; new.image = "{alice.config("new", memory=NEW)}"; scan.image = "sd:memscan";'
        "GRANT_PRIVILEGE(scan, new, KERN_MEM);"
    )
    yield file
    alice.ssc("delete", "--now", file)


def leader(lab):
    logs = {name: (lab.folder / f"cloud/{name}.log").read_text() for name in ("c1", "c2")}
    return next(n for n, log in logs.items() if log.count("\nleading") > log.count("no longer"))


def is_whole(lab, alice, kept):
    assert alice.states() == dict.fromkeys(("kept", "new", "scan"), "running")
    assert len(hosts_with(lab, NEW)) == 1 and lab.http_status(kept.ip) == 200


def test_an_apply_waits_for_the_next_leader(lab, alice, kept, program):
    lab.command("kill", leader(lab))
    alice.ssc("apply", program)
    is_whole(lab, alice, kept)
    lab.up()


def test_an_apply_that_has_begun_finishes_without_etcd_or_a_leader(lab, alice, kept, program):
    command = [BUILD / "bin/ssc", "apply", program]
    with subprocess.Popen(command, env=alice.env, stdout=subprocess.PIPE, text=True) as apply:
        assert apply.stdout.readline().startswith("-> create scan")
        for name in (leader(lab), "etcd"):
            lab.command("kill", name)
        assert "Applied." in apply.communicate(timeout=400)[0]
    is_whole(lab, alice, kept)

    alice.ssc("delete", "--now", program)
    assert "nothing was started" in alice.refused("apply", program)
    assert alice.states() == {"kept": "running"} and kept.run("echo alive") == "alive"
    lab.up()
    await_hosts(lab)
    eventually(
        "the places to be freed",
        lambda: sum(host["placed_mib"] for host in lab.sscadm("hosts")) == KEPT,
    )


@pytest.mark.parametrize(("step", "has_moved"), [("copy", False), ("resume", True)])
def test_a_dashboard_that_dies_in_a_move_settles_it_at_the_next_login(
    lab, alice, kept, step, has_moved
):
    home, (dashboard,) = host_of(lab, KEPT), domains(lab, "d1")
    command = [BUILD / "bin/ssc", "migrate", "kept"]
    with subprocess.Popen(command, env=alice.env, stdout=subprocess.PIPE, text=True) as migrate:
        assert any(line.startswith(f"-> {step}") for line in migrate.stdout)
        lab.root(f"sscadm evict {dashboard['domid']}", "d1")
        migrate.communicate(timeout=400)
    alice.login()
    eventually("kept to run", lambda: alice.states() == {"kept": "running"})
    eventually("one copy", lambda: hosts_with(lab, KEPT) == [other(home) if has_moved else home])
    kept.reattach()
    assert kept.run("cat /tmp/index.html") == "kept"
    eventually("kept to answer", lambda: lab.http_status(kept.ip, seconds=5) == 200)


def test_a_host_that_is_falsely_taken_for_dead_gets_no_second_copy(lab, alice, kept):
    home, config = host_of(lab, KEPT), alice.config("kept", memory=KEPT, vif=[""])
    lab.root("systemctl stop ssc-node", home)
    await_hosts(lab, "down", [home])
    assert alice.states() == {"kept": "lost"} and lab.http_status(kept.ip) == 200
    assert "already have" in alice.refused("create", config)
    assert "--force" in alice.refused("destroy", "kept")
    assert "is lost" in alice.refused("migrate", "kept")
    assert [it for it in domains(lab, other(home)) if it["role"] != "udom0"] == []
    lab.root("systemctl start ssc-node", home)
    eventually("kept to be found", lambda: alice.states() == {"kept": "running"})
    await_hosts(lab)


def test_a_vm_that_was_given_up_is_destroyed_when_its_host_answers_again(lab, alice, kept):
    alice.create("spare", memory=NEW)
    home = host_of(lab, NEW)
    lab.root("systemctl stop ssc-node", home)
    alice.ssc("destroy", "--force", "spare")
    assert "spare" not in alice.states()
    lab.root("systemctl start ssc-node", home)
    eventually("the old copy to go", lambda: not hosts_with(lab, NEW))
    await_hosts(lab)


def test_a_dead_hosts_vms_are_lost_until_it_shows_that_it_has_rebooted(lab, alice, kept):
    home, config = host_of(lab, KEPT), alice.config("kept", memory=KEPT, vif=[""])
    lab.command("kill", home)
    assert alice.states() == {"kept": "lost"}
    alice.refused("create", config)
    lab.up()
    assert alice.await_death("kept")["death"] == "host-failed"
    await_hosts(lab)
    alice.ssc("create", config)
    assert len(hosts_with(lab, KEPT)) == 1
