"""P3: an SD has just the rights granted to it, and revocation ends them at once."""

import json
import secrets
import shutil

import pytest

from rig.lab import BUILD, CHECKOUT, eventually
from rig.tenant import Console

REFUSED = "EPERM"
WRITE, USER = 1, 2
# Where BusyBox is in every process of the guest, and where its host name is in the kernel.
PROGRAM = 0x400000
NODENAME = 65
LIBRARIES = "libxenmisc4.20 libxenstore4 libxenevtchn1"


@pytest.fixture(scope="module")
def image(alice, tmp_path_factory):
    """The example SD, with the probes as further verbs."""
    folder = tmp_path_factory.mktemp("sd") / "tools"
    shutil.copytree(CHECKOUT / "examples/grep-sd", folder)
    with (folder / "packages.txt").open("a") as packages:
        packages.write(f"\n{LIBRARIES}\n")
    for probe in ("holder", "fuzz"):
        shutil.copy(BUILD / "probe" / probe, folder / "verbs")
    (folder / "verbs/sh").write_text('#!/bin/sh\neval "$*"\n')
    alice.ssc("sd", "build", folder)
    return folder.with_suffix(".sd")


@pytest.fixture(scope="module")
def web(alice, image):
    alice.create_sd("tools", image, memory=192)
    shell = alice.boot("web")
    symbol = shell.run("grep -w init_uts_ns /proc/kallsyms")
    shell.hostname_at = int(symbol.split()[0], 16) + NODENAME
    return shell


@pytest.fixture(autouse=True)
def no_rights(alice, web):
    yield
    alice.ssc("revoke", "tools", "web")


def holder(alice, *words):
    """What it printed, but for the list of domains that it can see."""
    lines = alice.ssc("sd", "call", "tools", "holder", *words, check=False).said.splitlines()
    return [line for line in lines if not line.startswith("sees ")]


def in_sd(alice, script):
    return alice.ssc("sd", "call", "tools", "sh", script).stdout


def rename(web):
    name = f"h{secrets.token_hex(6)}"
    web.run(f"hostname {name}")
    return name


@pytest.fixture(scope="module")
def hostname_frame(alice, web):
    """LibVMI's call sequence, which ends at the physical address of the guest's host name."""
    name = rename(web)
    alice.ssc("grant", "tools", "web", "KERN_MEM", "VCPU", "MONITOR")
    web.run("(while :; do /bin/true; done) & :")
    said = holder(alice, "vmi", "web", web.hostname_at)
    web.run("kill $!")
    alice.ssc("revoke", "tools", "web")
    assert said[0] == "limit kept" and said[2:] == ["event cr3", "event cr3"], said
    assert said[1].startswith(f"read {name} at 0x")
    return said[1].split()[-1]


def test_libvmis_calls_read_the_target_and_stop_where_the_rights_do(alice, web, hostname_frame):
    def stops_at():
        return holder(alice, "vmi", alice.vms()["web"]["domid"], web.hostname_at)[-1]

    assert stops_at().startswith("xc_domain_getinfolist:")
    alice.ssc("grant", "tools", "web", "VCPU")
    assert stops_at().startswith("xc_map_foreign_range:")
    alice.ssc("grant", "tools", "web", "kern_mem")
    assert stops_at() == f"xc_domain_pause: {REFUSED}"
    assert alice.json("grants") == [{"sd": "tools", "vm": "web", "rights": ["KERN_MEM", "VCPU"]}]


def test_an_sd_sees_only_its_targets(alice, bob):
    def seen():
        said = alice.ssc("sd", "call", "tools", "holder", "none", "none", check=False).stdout
        return sorted(line.removeprefix("sees ") for line in said.splitlines())

    bob.create("his", "-p")
    assert seen() == ["tools"]
    alice.ssc("grant", "tools", "web", "USER_MEM")
    assert seen() == ["tools", "web"]
    assert in_sd(alice, "sd-targets") == f"web {alice.vms()['web']['domid']} USER_MEM\n"

    his = bob.vms()["his"]["domid"]
    assert "no VM" in alice.refused("grant", "tools", his, "KERN_MEM")
    assert holder(alice, "copy", his, 0, 0x1000000) == [f"xsm_op: {REFUSED}"]
    assert 'role = "sd"' in alice.refused("grant", "web", "web", "VCPU")
    assert "service domain" in alice.refused("grant", "tools", "tools", "VCPU")
    bob.destroy_all()


def test_a_mapping_is_read_only_and_ends_before_revoke_returns(alice, web, hostname_frame):
    first = rename(web)
    alice.ssc("grant", "tools", "web", "KERN_MEM", "WRITE")
    watch = ["sd", "call", "tools", "holder", "watch", "web", hostname_frame]
    watcher = Console([BUILD / "bin/ssc", *watch], alice.env)
    watcher.expect(f"holds {first}\n")
    assert web.run("hostname") == first
    watcher.expect(f"holds {rename(web)}\n")

    alice.ssc("revoke", "tools", "web", "KERN_MEM")
    last = rename(web)
    watcher.expect("holds nothing\n")
    assert last not in watcher.seen
    watcher.close()


def test_copying_needs_the_right_for_its_addresses_and_writing_needs_write(
    alice, web, hostname_frame
):
    def copy(*words):
        return holder(alice, "copy", "web", *words)[0]

    name, refused = rename(web), f"xsm_op: {REFUSED}"
    web.run("/bin/sh -c 'touch /tmp/up; while :; do :; done' & :")
    web.run("until [ -e /tmp/up ]; do sleep 0.1; done")
    alice.ssc("grant", "tools", "web", "USER_MEM")
    assert copy(USER, PROGRAM).startswith("copied \x7fELF")
    assert copy(USER, web.hostname_at) == "xsm_op: ENXIO"
    assert copy(0, hostname_frame) == refused
    web.run("kill $!")

    alice.ssc("grant", "tools", "web", "KERN_MEM")
    assert copy(0, hostname_frame) == f"copied {name}"
    assert copy(0, 1 << 40) == "xsm_op: ENXIO"
    assert copy(WRITE, hostname_frame, "X") == refused
    assert web.run("hostname") == name
    alice.ssc("grant", "tools", "web", "WRITE")
    copy(WRITE, hostname_frame, "X")
    assert web.run("hostname") == f"X{name[1:]}"


def test_a_monitor_has_its_own_pause_and_revocation_frees_the_guest(alice, web):
    alice.ssc("grant", "tools", "web", "MONITOR")
    alice.ssc("pause", "web")
    assert holder(alice, "unpause", "web") == ["xc_domain_unpause: EINVAL"]
    alice.ssc("unpause", "web")

    web.run("(while :; do /bin/true; done) & :")
    assert holder(alice, "stall", "web") == ["event cr3"]
    alice.ssc("unpause", "web")
    assert alice.vms()["web"]["state"] == "paused-by-sd"
    alice.ssc("revoke", "tools", "web", "MONITOR")
    web.run("kill $!; /bin/true")


def test_a_monitor_can_watch_any_msr_but_take_no_event_that_alters_the_guest(alice, web):
    def attempt(*words):
        alice.ssc("grant", "tools", "web", "MONITOR")
        said = holder(alice, *words)
        web.run("/bin/true")
        alice.ssc("revoke", "tools", "web")
        return said

    assert attempt("msr", "web", "0x40000000") == attempt("msr", "web", "0xc0000080") == []
    assert attempt("step", "web") == ["xc_monitor_software_breakpoint: EOPNOTSUPP"]


def test_a_mapping_cannot_be_placed_where_revocation_would_not_reach(alice, web):
    alice.ssc("grant", "tools", "web", "KERN_MEM")
    assert holder(alice, "place", "web", "0xe0000") == ["placed"]
    assert holder(alice, "place", "web", hex(31 << 59 | 0xE0001)) == ["refused"]


def test_the_example_sd_finds_a_text_and_alerts(alice, web):
    secret = f"secret-{secrets.token_hex(8)}"
    since = max((record.get("seq") or record["last"] for record in alice.json("alerts")), default=0)
    web.run(f"echo {secret} >/tmp/secret")
    alice.ssc("grant", "tools", "web", "KERN_MEM")
    vm, count = alice.ssc("sd", "call", "tools", "count", secret).stdout.split()
    assert vm == "web" and int(count) > 0
    (alert,) = eventually("the alert", lambda: alice.json("alerts", "--since", since))
    assert (alert["sd"], alert["vm"], alert["kind"]) == ("tools", "web", "found")
    assert alice.json("alerts", "--since", alert["seq"]) == []
    assert "count" in alice.json("sd", "list")[0]["verbs"]
    assert "only count" in alice.refused("sd", "call", "tools", "absent")
    assert alice.ssc("sd", "call", "tools", "sh", "exit 7", check=False).returncode == 7


def test_a_monitor_sees_code_run_and_change_and_a_revocation_frees_the_vcpu(alice, web):
    alice.ssc("grant", "tools", "web", "VCPU")
    assert holder(alice, "trap", "web") == [f"xsm_op: {REFUSED}"]
    alice.ssc("grant", "tools", "web", "MONITOR")
    # A static key in the scheduler, so the kernel keeps patching code that it runs.
    toggle = "for on in 1 0; do sysctl -qw kernel.sched_schedstats=$on; done"
    web.run(f"(while :; do {toggle}; done) & :")
    assert holder(alice, "trap", "web") == ["ran again"]
    alice.ssc("revoke", "tools", "web")
    web.run("kill $!")


def test_a_new_udom0_finds_the_vms_and_rights_and_reports_lost_alerts(lab, alice, web):
    alice.ssc("grant", "tools", "web", "VCPU")
    in_sd(alice, "sd-alert test before")
    before = eventually(
        "it", lambda: [a for a in alice.json("alerts") if a.get("text") == "before"]
    )
    since = before[0]["seq"] - 1
    in_sd(alice, "(sleep 4; sd-alert test meanwhile) >/dev/null 2>&1 &")
    lab.root(f"sscadm evict {lab.udom0_of('alice')}")
    assert "login" in alice.refused("list")

    alice.login()
    assert [vm["state"] for vm in alice.vms().values()] == ["running", "running"]
    assert alice.json("grants") == [{"sd": "tools", "vm": "web", "rights": ["VCPU"]}]
    follower = Console([BUILD / "bin/ssc", "alerts", "-f", "--json", f"--since={since}"], alice.env)
    gap = json.loads(follower.expect(r"(\{.*?\})\n")[1])
    assert (gap["type"], gap["first"]) == ("gap", since + 1)
    in_sd(alice, "sd-alert test after")
    follower.expect('"after"')
    follower.close()
    web.reattach()
    assert web.run("echo alive") == "alive"


@pytest.mark.parametrize("calls", [20_000, pytest.param(300_000, marks=pytest.mark.full)])
def test_random_hypercalls_harm_neither_xen_nor_another_domain(lab, alice, web, calls):
    """The target is among the domains that must survive, since the SD lacks WRITE."""
    alice.ssc("grant", "tools", "web", "KERN_MEM", "USER_MEM", "VCPU", "MONITOR")
    before = lab.sscadm("list")
    # Not the SD's own, or it would free its own kernel's pages.
    target, own = (alice.vms()[name]["domid"] for name in ("web", "tools"))
    domids = [target, *(domain["domid"] for domain in before if domain["domid"] != own)]
    fuzz = ["sd", "call", "tools", "fuzz", calls, calls, *domids]
    web.run("(while sleep 0.1; do :; done) & :")
    successes = dict(line.split() for line in alice.ssc(*fuzz, timeout=1800).stdout.splitlines())
    assert len(successes) == 10 and all(int(count) > 0 for count in successes.values()), successes
    alice.ssc("revoke", "tools", "web")
    web.run("kill $!; /bin/true")
    assert [(d["domid"], d["state"]) for d in lab.sscadm("list")] == [
        (d["domid"], d["state"]) for d in before
    ]


@pytest.mark.full
def test_rights_outlast_a_reboot_of_either_party(alice, web):
    alice.ssc("grant", "tools", "web", "KERN_MEM")
    granted = alice.json("grants")
    alice.ssc("reboot", "web")
    web.expect("guest ready.*guest# ")
    alice.ssc("reboot", "tools")
    eventually("the SD's restart", lambda: alice.vms()["tools"]["restarts"])
    assert in_sd(alice, "sd-read web 0x1000000 16 | wc -c").strip() == "16"
    assert alice.json("grants") == granted


def test_a_mapping_does_not_outlive_its_target_and_a_successor_inherits_nothing(
    lab, alice, hostname_frame
):
    alice.ssc("grant", "tools", "web", "KERN_MEM")
    domid = alice.vms()["web"]["domid"]
    watch = ["sd", "call", "tools", "holder", "watch", "web", hostname_frame]
    watcher = Console([BUILD / "bin/ssc", *watch], alice.env)
    watcher.expect("holds ")
    alice.ssc("destroy", "web")
    watcher.expect("holds nothing\n")
    watcher.close()
    assert lab.root(f"xl list {domid}", check=False).returncode != 0

    alice.create("web", "-p")
    assert alice.json("grants") == []
    assert holder(alice, "copy", alice.vms()["web"]["domid"], 0, 0) == [f"xsm_op: {REFUSED}"]
    alice.ssc("shutdown", "-w", "tools")
    assert alice.vms("--all")["tools"]["death"] == "powered-off"
