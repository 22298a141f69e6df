"""A group arrives whole, and the operators see none of it."""

import re
import secrets
import signal
import time

import pytest

from moves.hosts import MARKER, agree_on_both, calling, guests, is_whole, moving, on, roles, started
from rig.lab import BUILD, CHECKOUT, GUEST, eventually
from rig.patagonix import REWRITER, Watched, disk_of_samples

pytestmark = pytest.mark.full

SHOP = CHECKOUT / "examples/shop"
DISK = "vdev=xvda, access=rw, target=volume:data"
# It takes up no connection whose start it has not seen, and bans whoever tries port 23.
STRICT = """
table bridge strict {
    set banned { type inet_service; flags dynamic, timeout; timeout 1h; }
    chain forward {
        type filter hook forward priority 0; policy drop;
        ether type arp accept
        udp sport { bootps, bootpc } udp dport { bootps, bootpc } accept
        tcp dport 23 add @banned { 80 } counter drop
        tcp dport @banned drop
        ct mark 7 accept
        meta l4proto gre counter accept
        tcp dport { 80, 81, 9000 } tcp flags syn / syn,ack ct mark set 7 accept
    }
}
"""


def test_a_vm_moves_with_its_disk_and_sdom0_sees_none_of_it(lab, alice, capsys):
    alice.ssc("volume", "create", "data", "8M")
    shell = started(alice, vif=[""], disk=[DISK])
    address, pauses = shell.address(), []
    shell.run("echo on-disk | dd of=/dev/xvda conv=fsync; (nc -ll -p 9000 -e cat &)")
    alice.ssc("login", "h2")
    assert "in use on another host" in alice.refused("volume", "delete", "data")
    alice.ssc("login", "h1")
    capture = "tcpdump -i xenbr0 -U -B 65536 -w /root/heard >/dev/null 2>&1 & echo $!"
    listeners = {host: on(lab, host, capture).stdout.strip() for host in ("h1", "h2")}
    plain = secrets.token_hex(16)
    with calling(lab, address, 9000, pauses):
        lab.http_status(f"{address}:9000", f"/{plain}", seconds=3)
        alice.ssc("migrate", "vm", "h2")
        lab.http_status(f"{address}:9000", f"/{plain}", seconds=3)
    for host, listener in listeners.items():
        counts = f"wc -c <heard; grep -c {MARKER} heard; grep -c {plain} heard"
        found = on(lab, host, f"kill {listener}; sleep 1; {counts}; rm heard")
        size, markers, controls = map(int, found.stdout.split())
        assert size > 50 << 20 and markers == 0 and controls > 0
    with capsys.disabled():
        print(f"\nsilent for {pauses[0]:.1f} s")

    shell = is_whole(alice)
    assert "on-disk" in shell.run("dd if=/dev/xvda count=1 iflag=direct | head -1")
    earliest, theirs, latest = time.time(), int(shell.run("date +%s")), time.time()
    assert earliest - 4 < theirs < latest + 4
    eventually("h1's Udom0 to go", lambda: roles(lab, "h1") == {"sdom0", "domb"})
    alice.ssc("reboot", "vm")
    shell.expect("guest ready")


def test_the_shop_moves_and_comes_back_under_load(lab, alice, equipped, tmp_path, capsys):
    alice.ssc("volume", "create", "shop-data", "64M", "--for", "crypt")
    for file in SHOP.iterdir():
        text = file.read_text().replace("../../build/guest/initrd", equipped["ramdisk"])
        text = text.replace("../../build", str(BUILD)).replace("= 256", "= 384")
        (tmp_path / file.name).write_text(text.replace(" http ", " { http, 9000 } "))
    alice.ssc("apply", tmp_path / "shop.ssc", timeout=900)
    shell, grants, pauses = alice.shell("web"), alice.json("grants"), []
    address = shell.address()
    fio = (
        "/usr/bin/fio --name=io --filename=/dev/xvda --size=1M --rw=randwrite --bs=16k --direct=1 "
        "--verify=crc32c --verify_fatal=1 --randrepeat=0 --rate=64k"
    )
    shell.run("cd /tmp; echo shop | tee index.html admin x.bak; httpd; httpd -p 22")
    shell.run("head -c 1000000 /dev/urandom >a; md5sum <a >sum; (nc -ll -p 9000 -e cat &)")
    churn = "cp a b && mv b a && md5sum <a | cmp - sum && sleep 2"
    for name, work in (("disk", fio), ("memory", churn)):
        shell.run(f"(while {work}; do echo >>{name}; done >log.{name} 2>&1; touch failed) & true")

    with calling(lab, address, 9000, pauses):
        for host in ("h2", "h1"):
            alice.ssc("migrate", "web", host, "--max-pause", "30", timeout=1200)
            assert alice.vms().keys() == {"web", "fw", "ids", "crypt", "scan"}
            shell = alice.shell("web", prompt="")
            shell.run(
                "rm disk memory; until [ -e disk -a -e memory -o -e failed ]; do sleep 1; done"
            )
            shell.run("[ ! -e failed ] || ! cat log.*")
            alerts = alice.alerts_from_now()
            assert lab.http_status(address, "/admin", seconds=60) == 200
            assert "intrusion" in str(eventually("the IDS's alert", alerts))
            assert lab.http_status(f"{address}:22", seconds=5) == 0
            assert lab.http_status(address, "/x.bak", seconds=5) == 0
            assert alice.json("grants") == grants
            assert "httpd" in alice.ssc("sd", "call", "scan", "ps").stdout
    with capsys.disabled():
        print(f"\nsilent for {pauses[0]:.1f} s")


def test_two_vms_of_one_vault_and_a_vtpm_move_together(lab, alice):
    alice.ssc("create", "sd:vault")
    for name in ("vm", "other"):
        alice.ssc("volume", "create", name, "8M", "--for", "vault")
        disk = f"vdev=xvda, backend=vault, target=volume:{name}"
        alice.create(name, disk=[disk], vtpm=int(name == "vm"))
    pcr, shells = "cat /sys/class/tpm/tpm0/pcr-sha256/4", [*map(alice.shell, ("vm", "other"))]
    before = shells[0].run(pcr)
    for shell in shells:
        shell.run(f"echo {MARKER} | dd of=/dev/xvda conv=fsync")
    with moving(alice, "copy") as process:
        eventually("the copy to begin", lambda: guests(lab, "h2"))
        # Or Sdom0 could have the target's vault open an older state than the source's last.
        backends = "xenstore-ls -f /local/domain/0 | grep -c /vbd/.*/frontend-id"
        assert [on(lab, host, backends, check=False).stdout for host in ("h2", "h1")] == [
            "0\n",
            "3\n",
        ]
    assert process.returncode == 0
    assert alice.vms().keys() == {"vm", "vm-vtpm", "other", "vault"}
    assert guests(lab, "h1") == []
    for name in ("other", "vm"):
        shell = alice.shell(name, prompt="")
        assert MARKER in shell.run("dd if=/dev/xvda count=1 iflag=direct | head -1")
    assert shell.run(pcr) == before


def test_a_firewall_keeps_its_connections_and_a_meter_its_counts(lab, alice, tmp_path):
    agree_on_both(alice, "meter")
    (tmp_path / "strict.nft").write_text(STRICT)
    alice.ssc("create", "sd:firewall", f"config={tmp_path / 'strict.nft'}")
    shell = alice.boot("vm", vif=["backend=firewall"])
    address = shell.address()
    shell.run("cd /tmp; echo >index.html; httpd; httpd -p 81; (nc -ll -p 9000 -e cat &)")

    def answers(*ports):
        return [lab.http_status(f"{address}:{port}", seconds=8) for port in ports]

    def rules(pattern):
        return re.findall(pattern, alice.ssc("sd", "call", "firewall", "rules").stdout)

    def counted(host):
        report = alice.json("mtsd", "report", "meter", "--host", host)
        return report, report["vms"][-1]

    assert answers(80, 23, 80) == [200, 0, 0]
    gre = f"from socket import *; socket(AF_INET, SOCK_RAW, 47).sendto(bytes(8), ('{address}', 0))"
    lab.client("python3", "-c", gre)
    counters = eventually("the GRE packet", lambda: rules(r"gre counter packets [1-9].*"))
    counters += rules(r"dport 23 .*")
    with calling(lab, address, 9000, []):
        alice.ssc("migrate", "vm", "h2")
    assert answers(80, 81) == [0, 200]
    assert rules(r"gre counter .*") + rules(r"dport 23 .*") == counters
    (before, left), (after, arrived) = counted("h1"), counted("h2")
    assert arrived["earlier"] == before["total"] and left["sent_packets"] > 20
    assert after["total"]["sent_bytes"] == arrived["sent_bytes"]

    # The control: a connection does not outlast a firewall that has forgotten it.
    with pytest.raises(ValueError), calling(lab, address, 9000, [], patience=25):
        alice.ssc("migrate", "vm", "h1", "--without-state")
    assert answers(80) == [200]
    sent = counted("h2")[0]["total"]["sent_bytes"] + left["sent_bytes"]
    assert counted("h1")[1]["earlier"]["sent_bytes"] == sent


def test_monitors_keep_their_traps_and_checkpoints_go_on(lab, alice, tmp_path):
    code, policy = tmp_path / "code", tmp_path / "policy"
    alice.ssc("sd", "hash", GUEST / "vmlinuz", GUEST / "initrd", REWRITER, "-o", code)
    agree_on_both(alice, "compliance", code)
    watched = Watched(alice, code)
    watched.boot("guest ready", disk=[disk_of_samples(tmp_path)])
    alice.shell("vm").run("cd /tmp; tar -xf /dev/xvdb; cp /bin/busybox mkdir")
    policy.write_text("program /tmp/mkdir\ndeny mkdir")
    alice.ssc("create", "sd:syscall", f"config={policy}")
    alice.ssc("create", "sd:checkpoint")
    alice.ssc("grant", "syscall", "vm", "MONITOR", "KERN_MEM", "USER_MEM")
    alice.ssc("grant", "checkpoint", "vm", "CHECKPOINT")
    assert "vm@1: full" in alice.ssc("sd", "call", "checkpoint", "now").stdout
    grants = alice.json("grants")

    alice.ssc("migrate", "vm", "h2", "--max-pause", "30", timeout=900)
    shell, alerts = alice.shell("vm", prompt=""), alice.alerts_from_now()
    assert alice.json("grants") == grants
    shell.run("mkdir allowed; ./mkdir forbidden")
    assert [alert[0] for alert in eventually("an alert", alerts)] == ["syscall"]
    assert alice.json("mtsd", "report", "compliance")["finding"] == "clean"
    watched.stops(shell, "./unlisted", "/tmp/unlisted")
    assert alice.json("mtsd", "report", "compliance")["finding"] == "violated"
    assert "vm@2: full" in alice.ssc("sd", "call", "checkpoint", "now").stdout
    assert alice.json("verify", "checkpoint:vm@1")["name"] == "vm"


def test_a_blocker_a_cancel_or_a_busy_guest_leaves_it_where_it_is(lab, alice):
    shell = started(alice)
    on(lab, "h2", "sscadm tenant set alice --memory 128M")
    assert "needs 192 MiB" in alice.refused("migrate", "vm", "h2")
    on(lab, "h2", "sscadm tenant set alice --memory none")
    with moving(alice, "copy") as process:
        eventually("the copy to begin", lambda: guests(lab, "h2"))
        process.send_signal(signal.SIGINT)
    assert process.returncode == 1
    shell.run("(while dd if=/dev/zero of=/tmp/churn bs=1M count=4 2>/dev/null; do :; done &)")
    assert "too fast" in alice.refused("migrate", "vm", "h2", "--max-pause", "0.01")
    assert (guests(lab, "h1"), guests(lab, "h2")) == (["running"], [])
    is_whole(alice)
