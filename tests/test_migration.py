"""P5 to P7 between two hosts. Each test leaves both up, and alice logged in to h1."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import time
from pathlib import Path

import pytest

from conftest import ready, running_lab
from rig import ram
from rig.lab import BUILD, CHECKOUT, Lab, eventually
from rig.tenant import Tenant

pytestmark = pytest.mark.full

SHOP = CHECKOUT / "examples/shop"
CALLER = Path(__file__).parent / "rig/caller.py"
MARKER = secrets.token_hex(16)
DISK = "vdev=xvda, access=rw, target=volume:data"


@pytest.fixture(scope="module")
def lab():
    if folder := os.environ.get("SSC_TEST_LAB"):
        yield ready(Lab(Path(folder), "--hosts", "2"))
    else:
        yield from running_lab("--hosts", "2")


@pytest.fixture
def alice(lab):
    tenant = Tenant(lab, "alice")
    tenant.ssc("login", "h1")
    yield tenant
    lab.up()
    for host in ("h2", "h1"):
        tenant.ssc("login", host)
        tenant.destroy_all()
    tenant.delete_volumes()
    for file in [tenant.home / "keyring.json", *tenant.home.glob("moves/*/note.json")]:
        file.unlink(missing_ok=True)


def on(lab, host, script, **options):
    return lab.command("ssh", host, "--", script, **options)


def guests(lab, host):
    """The states of its work VMs' domains, as the operator sees them."""
    domains = json.loads(on(lab, host, "sscadm list --json").stdout)
    return [domain["state"] for domain in domains if domain["role"] == "udomu"]


def roles(lab, host):
    return {domain["role"] for domain in json.loads(on(lab, host, "sscadm list --json").stdout)}


def started(alice, **settings):
    shell = alice.boot("vm", **settings)
    ram.fill(shell, MARKER, 64)
    shell.run("head -c 2000000 /dev/urandom >/tmp/noise; md5sum /tmp/marked /tmp/noise >/tmp/sums")
    return shell


def is_whole(alice, name="vm"):
    shell = alice.shell(name, prompt="")
    shell.run("md5sum -c /tmp/sums")
    return shell


@contextlib.contextmanager
def moving(alice, until):
    """`ssc migrate`, from the moment at which it prints a step."""
    command = [BUILD / "bin/ssc", "migrate", "vm", "h2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=alice.env, **pipes) as process:
        said = []
        while not (said and said[-1].startswith(f"-> {until}")):
            said.append(process.stdout.readline())
            assert said[-1], "".join(said)
        try:
            yield process
            print(process.communicate(timeout=300)[0])
        finally:
            process.kill()


@contextlib.contextmanager
def calling(lab, address, port, pauses):
    """Keeps one connection busy from outside, and adds the longest silence on it to `pauses`."""
    command = [BUILD / "bin/ssc-lab", "client", "--", "python3", "-I", CALLER, address, str(port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=lab.env, **pipes) as caller:
        assert caller.stdout.readline() == "connected\n"
        yield
        pauses.append(float(caller.communicate(timeout=400)[0]))


def test_a_vm_moves_with_its_disk_and_sdom0_sees_none_of_it(lab, alice, capsys):
    alice.ssc("volume", "create", "data", "8M")
    shell = started(alice, vif=[""], disk=[DISK])
    address, pauses = shell.address(), []
    shell.run("echo on-disk | dd of=/dev/xvda conv=fsync; (nc -ll -p 9000 -e cat &)")
    alice.ssc("login", "h2")
    assert "in use on another host" in alice.refused("volume", "delete", "data")
    alice.ssc("login", "h1")
    capture = "tcpdump -i xenbr0 -B 65536 -w /root/heard port 7443 >/dev/null 2>&1 & echo $!"
    listener = on(lab, "h2", capture).stdout.strip()
    with calling(lab, address, 9000, pauses):
        alice.ssc("migrate", "vm", "h2")
    found = on(lab, "h2", f"kill {listener}; wc -c <heard; grep -c {MARKER} heard; rm heard")
    size, markers = map(int, found.stdout.split())
    assert size > 50 << 20 and markers == 0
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
    alice.ssc("migrate", "other", "h2", timeout=900)
    assert alice.vms().keys() == {"vm", "vm-vtpm", "other", "vault"}
    assert guests(lab, "h1") == []
    for name in ("other", "vm"):
        shell = alice.shell(name, prompt="")
        assert MARKER in shell.run("dd if=/dev/xvda count=1 iflag=direct | head -1")
    assert shell.run(pcr) == before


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


def cut_link(lab):
    on(lab, "h2", "ss -K 'dst 198.51.100.1 and sport = :7443'")


def end_udom0s(lab):
    for host in ("h1", "h2"):
        for domain in json.loads(on(lab, host, "sscadm list --json").stdout):
            if domain["role"] == "udom0":
                on(lab, host, f"sscadm evict {domain['domid']}")


@pytest.mark.parametrize("step", ["copy", "suspend", "commit", "resume"])
def test_a_cut_link_and_dead_udom0s_leave_one_copy(lab, alice, step):
    started(alice)
    with moving(alice, step) as process:
        if step == "copy":
            eventually("the copy to begin", lambda: guests(lab, "h2"))
        process.send_signal(signal.SIGSTOP)
        cut_link(lab)
        end_udom0s(lab)
        assert (guests(lab, "h1") + guests(lab, "h2")).count("running") <= 1
        process.send_signal(signal.SIGCONT)
    eventually("one copy", lambda: guests(lab, "h1") + guests(lab, "h2") == ["running"])
    is_whole(alice)


def test_a_dead_target_leaves_the_vm_and_an_untrusted_one_gets_no_page(lab, alice):
    started(alice)
    with moving(alice, "suspend") as process:
        lab.command("kill", "h2")
    assert process.returncode == 1
    eventually("the VM to run on", lambda: guests(lab, "h1") == ["running"])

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


def test_a_dead_sources_whole_copy_runs_only_on_the_tenants_word(lab, alice):
    started(alice)
    with moving(alice, "suspend") as process:
        # By then it has sent the order, and the guest has yet to be delivered.
        time.sleep(0.05)
        process.send_signal(signal.SIGSTOP)
        eventually(
            "a whole copy",
            lambda: '"arriving"' in alice.ssc("list", "--json", "--host", "h2").stdout,
        )
        lab.kill()
        process.send_signal(signal.SIGCONT)
    assert process.returncode == 1 and guests(lab, "h2") == ["building"]
    alice.refused("login", "h1")
    assert "--force" in alice.refused("migrate", "vm", "h2")
    alice.ssc("migrate", "vm", "h2", "--force")
    is_whole(alice)
