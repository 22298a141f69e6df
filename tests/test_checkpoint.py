"""P6: a VM comes back from a checkpoint with the disks of that moment, and from nothing else."""

import secrets
import subprocess

import pytest

from rig import ram
from rig.lab import BUILD, eventually

pytestmark = pytest.mark.full

MARKER, PLAIN = secrets.token_hex(16), secrets.token_hex(16)
# It stops once a disk does not hold the number that is in its memory.
COUNTING = """
n=0
put() { printf '%-511s\\n' $n | dd of=$1 seek=16000 iflag=fullblock oflag=direct; }
has() { [ $(dd if=$1 skip=16000 count=1 iflag=direct) = $n ]; }
while put /dev/xvda && put /dev/xvdb && has /dev/xvda && has /dev/xvdb; do
    echo $n >>/tmp/counted; has /dev/xvda && has /dev/xvdb || break; n=$((n + 1))
done 2>/dev/null
touch /tmp/failed
"""


@pytest.fixture(autouse=True)
def tidy(lab, alice):
    yield
    alice.destroy_all()
    alice.delete_volumes()
    alice.delete_checkpoints()
    lab.root("sscadm tenant set alice --disk none")


def schedule(alice, tmp_path, text):
    (tmp_path / "schedule").write_text(text)
    alice.ssc("sd", "configure", "checkpoint", tmp_path / "schedule")


def now(alice):
    return alice.ssc("sd", "call", "checkpoint", "now", "vm").stdout


def listed(alice):
    return [(it["number"], it["base"]) for it in alice.json("checkpoint", "list", "vm")]


def restored(alice, which, *options):
    alice.destroy_all(keep=("checkpoint", "vault"))
    alice.ssc("restore", f"checkpoint:{which}", *options)
    return alice.shell("vm", prompt="")


def counts_on(shell):
    shell.run(": >counted; until [ -e failed ] || [ $(wc -l <counted) -gt 3 ]; do sleep 1; done")
    return shell.attempt("[ ! -e failed ]")[0] == 0


def test_memory_and_disks_come_back_from_one_moment(lab, alice, capsys):
    alice.ssc("create", "sd:checkpoint")
    alice.ssc("create", "sd:vault")
    alice.ssc("volume", "create", "plain", "8M")
    alice.ssc("volume", "create", "secret", "8M", "--for", "vault")
    disks = [
        "vdev=xvda, backend=checkpoint, target=volume:plain",
        "vdev=xvdb, backend=checkpoint+vault, target=volume:secret",
    ]
    shell = alice.boot("vm", vcpus=2, disk=disks, vif=[""])
    before, address = ram.mark(shell, MARKER), shell.address()
    alice.ssc("grant", "checkpoint", "vm", "CHECKPOINT")
    shell.run(f"cd /tmp; echo {PLAIN} | dd of=/dev/xvda conv=fsync; echo >index.html; httpd")
    shell.run("cat marked noise | dd of=/dev/xvdb bs=64k conv=fsync")
    shell.run(f"cat >count <<'END'{COUNTING}END\n(sh count &)")
    sums = "for d in a b; do dd if=/dev/xvd$d bs=1M count=4 iflag=direct 2>/dev/null | md5sum; done"
    moments = {}
    for number, change in enumerate(("zero", "urandom", "zero"), 1):
        shell.run(f"echo {number} >moment; dd if=/dev/{change} of=/dev/xvdb bs=64k seek=9 count=3")
        moments[number] = shell.run(f"sync; {sums}")
        said = now(alice)
        assert f"vm@{number}: {'full' if number == 1 else 'incremental'}" in said
    sizes = [it["size"] for it in alice.json("checkpoint", "list")]
    with capsys.disabled():
        print(f"\nsizes in KiB: {[size >> 10 for size in sizes]}")
    assert max(sizes[1:]) < sizes[0] / 2
    assert counts_on(shell)

    def files_with(text):
        return lab.root(f"cd {alice.storage()}; grep -rl {text}", check=False).stdout.split()

    assert (files_with(MARKER), files_with(PLAIN)) == ([], ["volumes/plain"])
    alice.ssc("destroy", "vm")
    for unsure in (["checkpoint:vm@3"], ["checkpoint:vm", "--replace"]):
        assert "checkpoint:vm@3 --replace" in alice.refused("restore", *unsure)
    for number in (2, 3):
        shell = restored(alice, f"vm@{number}", "--replace")
        assert (shell.run("cat moment"), shell.run(sums)) == (str(number), moments[number])
        assert ram.checksum(shell) == before and counts_on(shell)
    assert lab.http_status(address) == 200
    verified = alice.json("verify", "checkpoint:vm")
    assert alice.json("attest", "vm")["vm"]["restored"] == verified["id"]

    # It needs no volume, and the SD goes on with the VM that has come back.
    assert "vm@4: full" in now(alice)
    alice.ssc("destroy", "vm")
    alice.delete_volumes()
    shell = restored(alice, "vm")
    assert shell.run(sums) == moments[3] and counts_on(shell)
    spoil = "echo 0 | dd of=/dev/xvda seek=16000 conv=sync oflag=direct 2>/dev/null"
    shell.run(f"until [ -e failed ]; do {spoil}; done")


def test_a_spoiled_chain_is_refused_before_anything_changes(lab, alice, bob, tmp_path):
    alice.ssc("create", "sd:checkpoint")
    alice.ssc("volume", "create", "data", "1M")
    shell = alice.boot("vm", disk=["vdev=xvda, backend=checkpoint, target=volume:data"])
    alice.ssc("grant", "checkpoint", "vm", "CHECKPOINT")
    for number in (1, 2, 3):
        shell.run(f"echo {number} | dd of=/dev/xvda conv=fsync")
        now(alice)
    alice.ssc("destroy", "vm")
    folder = f"{alice.storage()}/checkpoints"
    one, two, three = lab.root(f"cp -r {folder} good; ls good").stdout.split()
    split = 'python3 -c \'import sys; a, b = (open(f, "rb").read() for f in sys.argv[1:]); '
    split += 'm = b"SSCSAVE"; sys.stdout.buffer.write(a[:a.rindex(m)] + b[b.rindex(m):])\''
    flip = "dd of={} bs=1 seek={} conv=notrunc <<<spoilt"
    for damage, words in (
        (flip.format(one, 3000000), "is altered"),
        (flip.format(two, f"$(($(wc -c <{two}) - 99))"), "altered"),
        (f"truncate -s -1 {three}", "cut short"),
        (f"echo >>{two}", "bytes follow"),
        (f"rm {two}", "lacks checkpoint 2"),
        (f"cp {two} {three}", "another checkpoint in its place"),
        (f"mv {three} {three[:-1]}3", "does not follow"),
        (f"{split} ~/good/{three} ~/good/{two} >{three}", "another key"),
    ):
        lab.root(f"cd {folder}; {damage}")
        assert words in alice.refused("restore", "checkpoint:vm@3", "--replace"), damage
        lab.root(f"rm {folder}/*; cp good/* {folder}")
    lab.root("sscadm tenant set alice --memory 256M")
    assert "needs 192 MiB" in alice.refused("restore", "checkpoint:vm@2", "--replace")
    lab.root("sscadm tenant set alice --memory none")
    assert lab.root(f"head -1 {alice.volume_file('data')}").stdout == "3\n"

    # An increment cannot pass for a save.
    command = [BUILD / "bin/ssc-lab", "ssh", "h1", "--", f"cat good/{two}; rm -r good"]
    with (tmp_path / "save").open("wb") as file:
        subprocess.run(command, env=lab.env, stdout=file, check=True)
    assert "another key" in alice.refused("restore", tmp_path / "save")
    assert "no checkpoint of vm" in bob.refused("verify", "checkpoint:vm")
    shell = restored(alice, "vm@2", "--replace")
    assert shell.run("dd if=/dev/xvda count=1 iflag=direct 2>/dev/null | head -1") == "2"


def test_they_come_by_themselves_and_old_ones_go(lab, alice, tmp_path):
    alice.ssc("create", "sd:checkpoint")
    shell, alerts = alice.boot("vm"), alice.alerts_from_now()
    assert "has no VM" in alice.refused("sd", "call", "checkpoint", "now", "vm")
    alice.ssc("grant", "checkpoint", "vm", "CHECKPOINT")
    schedule(alice, tmp_path, "every 10s\nkeep 2\nfull-every 3\n")
    eventually("the first chain to go", lambda: listed(alice)[:2] == [(4, 4), (5, 4)], 300)
    assert alerts() == []

    schedule(alice, tmp_path, "every 1d\nkeep 1\nfull-every 50\n")
    now(alice)
    assert "incremental" in now(alice)
    alice.ssc("save", "-c", "vm", tmp_path / "save")
    shell.run("echo since-the-save >/tmp/note")
    assert "incremental" in now(alice)
    assert restored(alice, "vm").run("cat /tmp/note") == "since-the-save"
    now(alice)

    # A new SD starts a new chain, and leaves its forerunner's last.
    latest = listed(alice)[-1][0]
    alice.ssc("destroy", "checkpoint")
    (tmp_path / "schedule").write_text("keep 1")
    alice.ssc("create", "sd:checkpoint", f"config={tmp_path / 'schedule'}")
    alice.ssc("grant", "checkpoint", "vm", "CHECKPOINT")
    assert "full" in now(alice) and "full" in now(alice)
    assert listed(alice) == [(latest, latest), (latest + 2, latest + 2)]

    # The host cannot have a number used twice.
    lab.root(f"rm {alice.storage()}/checkpoints/*")
    assert f"vm@{latest + 3}: full" in now(alice)
    assert [alert[1:3] for alert in alerts()] == [("checkpoint-lost", "vm")]


def test_a_checkpoint_that_fails_says_why_and_leaves_the_vm_running(lab, alice, tmp_path):
    alice.ssc("create", "sd:checkpoint")
    alice.ssc("volume", "create", "data", "1M")
    alice.create("stray", "-p", disk=["vdev=xvda, target=volume:data"])
    shell, alerts = alice.boot("vm", vtpm=1), alice.alerts_from_now()
    before = ram.mark(shell, MARKER)
    for name in ("vm", "stray"):
        alice.ssc("grant", "checkpoint", name, "CHECKPOINT")
    assert "xvda, which does not pass" in alice.refused("sd", "call", "checkpoint", "now", "stray")
    alice.ssc("destroy", "stray")
    now(alice)

    used = alice.json("info")["account"]["disk_bytes"]["used"]
    lab.root(f"sscadm tenant set alice --disk {used + (1 << 20)}B")
    schedule(alice, tmp_path, "every 10s")
    (_, kind, vm, text), *_ = eventually("an alert", alerts)
    assert (kind, vm) == ("checkpoint-failed", "vm") and "disk quota" in text
    schedule(alice, tmp_path, "every 1d")
    assert listed(alice) == [(1, 1)] and ram.checksum(shell) == before
    lab.root("sscadm tenant set alice --disk none")
    now(alice)

    pcr = "cat /sys/class/tpm/tpm0/pcr-sha256/4"
    measured, shell = shell.run(pcr), restored(alice, "vm", "--force")
    assert (ram.checksum(shell), shell.run(pcr)) == (before, measured)
    assert "full" in now(alice) and "incremental" in now(alice)
    alice.ssc("revoke", "checkpoint", "vm")
    assert "has no VM" in alice.refused("sd", "call", "checkpoint", "now", "vm")
    # Xen's log of writes ended with the right.
    alice.ssc("grant", "checkpoint", "vm", "CHECKPOINT")
    assert "full" in now(alice)
