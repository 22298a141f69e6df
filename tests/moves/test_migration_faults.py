"""Whatever befalls a move, at most one copy runs, and no page goes to an untrusted host."""

import contextlib
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from moves.hosts import guests, is_whole, moving, on, started
from rig.lab import BUILD, eventually, run
from rig.tenant import Tenant

pytestmark = pytest.mark.full

STEPS = ["start", "copy", "suspend", "commit", "resume"]
FROM_H1 = "ip saddr 198.51.100.1 tcp dport 7443"


@contextlib.contextmanager
def stopped_at(lab, alice, step):
    """A move whose `ssc` stands still meanwhile. Only a group with an SD has a `start`."""
    with moving(alice, step) as process:
        if step == "copy":
            eventually("the copy to begin", lambda: guests(lab, "h2"))
        elif step == "suspend":
            # By then it has sent the order, and the guest has yet to be delivered.
            time.sleep(0.05)
        process.send_signal(signal.SIGSTOP)
        yield process
        process.send_signal(signal.SIGCONT)


def start_group(alice, step):
    started(alice)
    if step == "start":
        alice.ssc("create", "sd:memscan")
        alice.ssc("grant", "memscan", "vm", "VCPU")


@contextlib.contextmanager
def filtering(lab, hook, verdict):
    """What h1 sends to h2's node agent."""
    chain = f"chain test {{ type {hook} priority -100; {FROM_H1} {verdict}; }}"
    on(lab, "h2", "nft -f -", stdin=f"table ip test {{\n{chain}\n}}\n")
    try:
        yield
    finally:
        on(lab, "h2", "nft delete table ip test")


@contextlib.contextmanager
def meddling(lab, what, passed):
    """Adds the bytes that reached h2 to `passed`."""
    on(lab, "h2", "cat >meddler.py", stdin=(Path(__file__).parent / "meddler.py").read_text())
    command = [BUILD / "bin/ssc-lab", "ssh", "h2", "--", f"python3 -I meddler.py {what}"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with (
        filtering(lab, "nat hook prerouting", "redirect to :7444"),
        subprocess.Popen(command, env=lab.env, **pipes) as meddler,
    ):
        assert meddler.stdout.readline() == "listening\n"
        yield
        passed.append(int(meddler.communicate(timeout=300)[0]))


def copies(lab):
    return guests(lab, "h1") + guests(lab, "h2")


@pytest.mark.parametrize("step", STEPS)
def test_a_cut_link_leaves_one_copy(lab, alice, step):
    start_group(alice, step)
    with contextlib.ExitStack() as until_the_end, stopped_at(lab, alice, step) as process:
        until_the_end.enter_context(filtering(lab, "filter hook input", "reject with tcp reset"))
        cut = on(lab, "h2", "ss -HK 'dst 198.51.100.1 and sport = :7443'").stdout
        assert cut or step not in ("copy", "suspend")
        assert copies(lab).count("running") <= 1
    # From the receipt on, a move needs no link.
    assert process.returncode in {"start": [1], "copy": [1], "suspend": [0, 1]}.get(step, [0])
    eventually("one copy", lambda: copies(lab) == ["running"])
    is_whole(alice)


@pytest.mark.parametrize("step", STEPS)
def test_dead_udom0s_leave_one_copy(lab, alice, step):
    start_group(alice, step)
    with stopped_at(lab, alice, step):
        for host in ("h1", "h2"):
            domains = json.loads(on(lab, host, "sscadm list --json").stdout)
            (udom0,) = (domain for domain in domains if domain["role"] == "udom0")
            on(lab, host, f"sscadm evict {udom0['domid']}")
        assert copies(lab).count("running") <= 1
    eventually("one copy", lambda: copies(lab) == ["running"])
    is_whole(alice)


@pytest.mark.parametrize("step", STEPS)
def test_a_dead_target_takes_the_vm_only_after_the_commit(lab, alice, step):
    start_group(alice, step)
    with stopped_at(lab, alice, step) as process:
        lab.command("kill", "h2")
    assert process.returncode == 1
    eventually("the source to settle", lambda: guests(lab, "h1") in (["running"], []))
    if guests(lab, "h1"):
        assert step != "resume"
        is_whole(alice)
    else:
        assert step in ("commit", "resume") and "may have the only copy" in process.said
        assert "migrated" in alice.vms("--all")["vm"]["death"]


@pytest.mark.parametrize("step", STEPS)
def test_a_dead_source_takes_the_vm_only_before_the_copy_is_whole(lab, alice, step):
    start_group(alice, step)
    with stopped_at(lab, alice, step) as process:
        if step == "suspend":
            listing = ("list", "--json", "--host", "h2")
            eventually("a whole copy", lambda: '"arriving"' in alice.ssc(*listing).stdout)
        lab.kill()
    if step in ("start", "copy"):
        assert process.returncode == 1
        eventually("the part to be dropped", lambda: guests(lab, "h2") == [])
        return
    if process.returncode != 0:
        assert step != "resume" and guests(lab, "h2") == ["building"]
        alice.refused("login", "h1")
        assert "--force" in alice.refused("migrate", "vm", "h2")
        alice.ssc("migrate", "vm", "h2", "--force")
    else:
        assert step != "suspend"
    is_whole(alice)


def test_an_altered_page_or_digest_stops_the_move_and_raises_an_alert(lab, alice):
    started(alice)
    for what, words in (
        ("page", "stream was altered"),
        ("receipt", "digests of the stream differ"),
    ):
        alerts = alice.alerts_from_now()
        with meddling(lab, what, []):
            assert words in alice.refused("migrate", "vm", "h2")
        assert [alert[1:3] for alert in alerts()] == [("migration-tampered", "vm")]
        eventually("one copy", lambda: (guests(lab, "h1"), guests(lab, "h2")) == (["running"], []))
    with meddling(lab, "nothing", passed := []):
        alice.ssc("migrate", "vm", "h2")
    assert passed[0] > 50 << 20
    is_whole(alice)


def test_domb_itself_sends_no_page_to_a_host_that_is_revoked(lab, alice, tmp_path):
    """`ssc` has logged in by the time that it learns of the revocation."""
    start_group(alice, "start")
    twin = Tenant(lab, "alice", shutil.copytree(alice.home, tmp_path / "alice"))
    provider = shutil.copytree(lab.folder / "provider", tmp_path / "provider")
    for words in (["revoke", "host", "h2"], ["export-trust", tmp_path / "trust"]):
        run([BUILD / "bin/ssc-provider", *words], env={"SSC_PROVIDER_HOME": str(provider)})
    with meddling(lab, "nothing", passed := []), stopped_at(lab, twin, "start") as process:
        twin.ssc("trust", "add", tmp_path / "trust")
    assert process.returncode == 1 and "domB does not trust the other host" in process.said
    assert "revoked" in process.said and 0 < passed[0] < 32 << 10
    is_whole(alice)


def test_a_target_with_an_untrusted_release_gets_no_page(lab, alice):
    started(alice)
    lab.command("kill", "h2")
    image = lab.folder / "h2/esp/EFI/BOOT/BOOTX64.EFI"
    genuine = image.read_bytes()
    image.write_bytes((BUILD / "conformance/ssc.efi").read_bytes())
    try:
        lab.up()
        assert "PCR 4" in alice.refused("migrate", "vm", "h2")
        assert int(on(lab, "h2", "cat /sys/class/net/xenbr0/statistics/rx_bytes").stdout) < 1 << 20
    finally:
        lab.command("kill", "h2")
        image.write_bytes(genuine)
    is_whole(alice)
