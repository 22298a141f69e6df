"""P6 and P7: a VM comes back from its save whole, and from nothing else."""

import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import ram
from rig.lab import BUILD, CHECKOUT, GUEST, eventually
from rig.patagonix import REWRITER, Watched, disk_of_samples
from rig.relay import Relay

HEADER, CHUNK = 76, 4 + (256 << 10) + 16
MARKER = secrets.token_hex(16)
DISK = "vdev=xvda, access=rw, target=volume:data"


@pytest.fixture(autouse=True)
def tidy(lab, alice):
    yield
    alice.destroy_all()
    alice.delete_volumes()
    lab.root("rm -f *.save")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "vm.save"


def restored(alice, file, *options):
    alice.ssc("restore", file, *options)
    return alice.shell("vm", prompt="")


def park(lab, alice, name):
    lab.root(f"sscadm save {alice.vms()['vm']['domid']} {name}.save")
    assert alice.vms()["vm"]["state"] == "parked"


def fetched(lab, name):
    command = [BUILD / "bin/ssc-lab", "ssh", "h1", "--", f"cat {name}.save"]
    return subprocess.run(command, env=lab.env, capture_output=True, check=True).stdout


def spoiled(save, other):
    """Each kind of damage, deep in the file, and the words for it."""
    at = HEADER + 20 * CHUNK
    before, one, two, after = (
        save[:at],
        save[at : at + CHUNK],
        save[at + CHUNK : at + 2 * CHUNK],
        save[at + 2 * CHUNK :],
    )
    yield save[:-20] + bytes([save[-20] ^ 1]) + save[-19:], "is altered"
    yield save[:-1], "cut short"
    yield before, "cut short"
    yield before + two + one + after, "chunk 20 is"
    yield before + other[at : at + CHUNK] + two + after, "chunk 20 is"


def test_a_vm_comes_back_with_its_memory_devices_and_clock(lab, alice, bob, file):
    alice.ssc("volume", "create", "data", "8M")
    shell = alice.boot("vm", vcpus=2, vif=[""], disk=[DISK])
    before, address = ram.mark(shell, MARKER), shell.address()
    shell.run(f"echo {MARKER} | dd of=/dev/xvda conv=fsync; cd /tmp; echo >index.html; httpd")
    alice.ssc("save", "vm", file)
    assert alice.vms("--all") == {}
    assert MARKER.encode() not in file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    assert "another key" in bob.refused("restore", file)

    shell = restored(alice, file)
    assert ram.checksum(shell) == before
    assert shell.run("taskset 2 nproc --all") == "2"
    assert MARKER in shell.run("dd if=/dev/xvda count=1 iflag=direct | head -1")
    assert lab.http_status(address) == 200
    earliest, theirs, latest = time.time(), int(shell.run("date +%s")), time.time()
    assert earliest - 4 < theirs < latest + 4
    assert alice.json("attest", "vm")["vm"]["restored"] == alice.json("verify", file)["id"]


@pytest.mark.full
def test_sdom0_carries_no_marker_and_empty_memory_costs_nothing(lab, alice, file, tmp_path, capsys):
    shell = alice.boot("vm", memory=2048)
    before = ram.mark(shell, MARKER)
    with Relay(lab.address) as relay:
        alice.ssc("login", relay.address)
        try:
            times = [time.monotonic()]
            alice.ssc("save", "vm", file)
            times.append(time.monotonic())
            alice.ssc("restore", file)
            times.append(time.monotonic())
        finally:
            alice.login()
    size = file.stat().st_size
    with capsys.disabled():
        print(f"\n{size >> 20} MiB: saved in {times[1] - times[0]:.1f} s, ", end="")
        print(f"restored in {times[2] - times[1]:.1f} s")
    assert size < 256 << 20
    assert len(relay.heard) > 2 * size and MARKER.encode() not in relay.heard
    assert ram.checksum(alice.shell("vm", prompt="")) == before


@pytest.mark.full
def test_a_spoiled_or_spent_save_is_refused_before_the_guest_runs(lab, alice, file):
    """The operator's saves are checked by domB alone."""
    held = alice.holdings_at_rest()
    shell = alice.boot("vm", parkable=1, memory=256)
    before = ram.mark(shell, MARKER)
    shell.run("(while :; do echo tick; sleep 0.2; done >/dev/hvc0 & echo $! >/tmp/ticker)")
    park(lab, alice, "older")
    lab.root("sscadm restore older.save")
    assert "no VM is parked" in lab.root("sscadm restore older.save", check=False).stderr
    park(lab, alice, "newer")
    assert "no VM is parked" in lab.root("sscadm restore older.save", check=False).stderr
    told = [(entry["action"], entry["cause"]) for entry in alice.json("audit")]
    assert told[-3:] == [("park", None), ("resume", None), ("park", None)]

    newer, log = fetched(lab, "newer"), alice.ssc("dmesg", "vm").stdout
    assert MARKER.encode() not in newer
    for damaged, words in spoiled(newer, fetched(lab, "older")):
        script = "cat >bad.save; sscadm restore bad.save"
        assert words in lab.root(script, stdin=damaged, check=False).stderr
        assert alice.vms()["vm"]["state"] == "parked"
        file.write_bytes(damaged)
        assert words in alice.refused("restore", file)
    assert alice.ssc("dmesg", "vm").stdout == log
    lab.await_holdings(held)

    lab.root("sscadm restore newer.save")
    eventually("the guest to tick", lambda: alice.ssc("dmesg", "vm").stdout != log)
    shell.run("kill $(cat /tmp/ticker)")
    assert ram.checksum(shell) == before

    # The operator cannot shed the tenant's pause by finishing a save late.
    domid = alice.vms()["vm"]["domid"]
    with ThreadPoolExecutor() as pool:
        parking = pool.submit(lab.root, f"sscadm save {domid} late.save", check=False)
        eventually("the save to begin", lambda: alice.vms()["vm"]["state"] == "saving")
        alice.ssc("pause", "vm")
    assert "paused the VM meanwhile" in parking.result().stderr
    eventually("the pause to show", lambda: alice.vms()["vm"]["state"] == "paused")
    alice.ssc("unpause", "vm")
    assert ram.checksum(shell) == before

    # Once its tenant has taken the VM back, the file is the tenant's alone.
    park(lab, alice, "last")
    file.write_bytes(fetched(lab, "last"))
    assert "which is parked" in alice.refused("restore", file)
    alice.ssc("destroy", "vm")
    assert "no VM is parked" in lab.root("sscadm restore last.save", check=False).stderr
    assert ram.checksum(restored(alice, file)) == before


@pytest.mark.full
def test_a_save_that_fails_leaves_the_vm_running(lab, alice, file):
    shell = alice.boot("vm", vcpus=2, vif=[""])
    before, domid = ram.mark(shell, MARKER), alice.vms()["vm"]["domid"]
    refused = lab.root(f"sscadm save {domid} vm.save", check=False).stderr
    assert "has not allowed" in refused and lab.root("ls -A | grep save", check=False).stdout == ""
    alice.ssc("pause", "vm")
    assert "is paused" in alice.refused("save", "vm", file)
    alice.ssc("unpause", "vm")

    def is_in(state):
        return lambda: alice.vms()["vm"]["state"] == state

    with subprocess.Popen([BUILD / "bin/ssc", "save", "vm", file], env=alice.env) as saving:
        eventually("the save to begin", is_in("saving"))
        saving.kill()
    eventually("the VM to run on", is_in("running"))
    assert list(file.parent.iterdir()) == []
    assert ram.checksum(shell) == before

    alice.ssc("save", "-c", "vm", file)
    assert "already exists" in alice.refused("save", "vm", file)
    shell.run("rm /tmp/noise; ping -c1 -W20 198.51.100.254")
    assert alice.vms()["vm"]["domid"] == domid
    alice.ssc("shutdown", "-w", "vm")
    shell = restored(alice, file)
    assert ram.checksum(shell) == before
    alice.ssc("reboot", "vm")
    shell.expect("guest ready")
    assert "restored" not in alice.json("attest", "vm")["vm"]


@pytest.mark.full
def test_verified_io_through_sds_goes_on_and_a_stale_save_is_refused(lab, alice, equipped, file):
    alice.ssc("volume", "create", "data", "32M", "--for", "vault")
    alice.ssc("create", "sd:vault")
    alice.ssc("create", "sd:firewall", f"config={CHECKOUT}/examples/shop/firewall.nft")
    devices = {"disk": [f"backend=vault, {DISK}"], "vif": ["backend=firewall"]}
    shell = alice.boot("vm", parkable=1, **devices, **equipped)
    address = shell.address()
    fio = (
        "/usr/bin/fio --name=io --filename=/dev/xvda --size=4M --rw=randwrite --bs=16k --direct=1 "
        "--ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --randrepeat=0"
    )
    shell.run("cd /tmp; echo >index.html; httpd; httpd -p 22")
    shell.run(f"(while {fio} >log 2>&1; do echo >>rounds; done; touch failed) & true")

    def goes_on(shell):
        shell.run(": >rounds; until [ -e failed ] || [ $(wc -l <rounds) -gt 1 ]; do sleep 1; done")
        shell.run("[ ! -e failed ] || ! cat log")
        assert [lab.http_status(address), lab.http_status(f"{address}:22", seconds=3)] == [200, 0]

    goes_on(shell)
    park(lab, alice, "vm")
    lab.root("sscadm restore vm.save")
    goes_on(shell)
    alice.ssc("save", "vm", file)
    alice.ssc("restore", "--paused", file)
    alice.ssc("destroy", "vm")
    goes_on(restored(alice, file))

    alice.ssc("destroy", "vm")
    assert "volume data has been used since" in alice.refused("restore", file)
    alice.ssc("restore", "--force", "--paused", file)
    assert alice.vms()["vm"]["state"] == "paused"


@pytest.mark.full
def test_a_monitor_keeps_its_rights_and_its_traps(lab, alice, file, tmp_path):
    code = tmp_path / "code"
    alice.ssc("sd", "hash", GUEST / "vmlinuz", GUEST / "initrd", REWRITER, "-o", code)
    watched = Watched(alice, code)
    watched.boot("guest ready", parkable=1, disk=[disk_of_samples(tmp_path)])
    shell, grants = alice.shell("vm"), alice.json("grants")
    shell.run("cd /tmp; tar -xf /dev/xvdb")
    park(lab, alice, "vm")
    lab.root("sscadm restore vm.save")
    watched.stops(shell, "./unlisted", "/tmp/unlisted")

    alice.ssc("save", "vm", file)
    shell = restored(alice, file)
    assert alice.json("grants") == grants
    watched.stops(shell, "./changed", "/tmp/changed")

    alice.destroy_all()
    assert "patagonix held" in alice.refused("restore", file)
    restored(alice, file, "--without-rights").run("true")


@pytest.mark.full
def test_a_vtpm_keeps_its_pcrs_and_is_not_rolled_back_unasked(lab, alice, equipped, file):
    shell = alice.boot("vm", vtpm=1, parkable=1, **equipped)
    shell.run("export PATH=$PATH:/usr/bin TPM2TOOLS_TCTI=device:/dev/tpmrm0")
    read = "tpm2 pcrread sha256:4,16"
    blank = shell.run(read)
    shell.run(f"tpm2 pcrextend 4:sha256={'ab' * 32} 16:sha256={'cd' * 32}")
    extended, keys = shell.run(read), alice.json("attest", "vm")["vm"]["vtpm"]
    assert extended != blank
    park(lab, alice, "vm")
    lab.root("sscadm restore vm.save")
    assert shell.run(read) == extended

    alice.ssc("save", "vm", file)
    shell = restored(alice, file)
    assert shell.run(read) == extended
    assert alice.json("attest", "vm")["vm"]["vtpm"] == keys
    shell.run("tpm2 nvdefine 1 -s 8")
    alice.ssc("destroy", "vm")
    assert "the vTPM has been used since" in alice.refused("restore", file)

    # As on another host, the save is all that there is of the TPM.
    alice.delete_volumes()
    assert restored(alice, file).run(read) == extended
    assert alice.json("attest", "vm")["vm"]["vtpm"] == keys
