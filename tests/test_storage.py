"""sd:crypt and sd:vault: what Sdom0 sees of a volume, and what survives an SD's death."""

import itertools
import re
import secrets
import shlex

import pytest

from rig.lab import GUEST, run, tool

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()
    alice.delete_volumes()


def start(alice, *kinds):
    for kind in kinds:
        alice.ssc("create", f"sd:{kind}")


@pytest.mark.parametrize("kind", ["crypt", "vault"])
def test_debian_boots_from_a_root_disk_that_sdom0_cannot_read(lab, alice, tmp_path, kind):
    image, marker = GUEST / "debian.img", secrets.token_hex(16)
    if kind == "vault":
        run([*tool("qemu-img"), "convert", "-O", "qcow2", image, image := tmp_path / "os.qcow2"])
    start(alice, kind)
    alice.ssc("volume", "create", "plain", "1M")
    disks = [f"vdev=xvda, backend={kind}, target={image}", "volume:plain,raw,xvdb,rw"]
    alice.create("vm", kernel=None, ramdisk=None, cmdline=None, memory=512, disk=disks, vif=[""])
    shell = alice.shell("vm", prompt=r"root@\S+# ")
    shell.run(f"echo {marker} | tee /marker >/dev/xvdb; sync")

    (root,) = (v for v in alice.json("volume", "list") if v["encryption"] == [kind])
    assert root["allocated"] < 1.1 * (GUEST / "debian.img").stat().st_blocks * 512 + (64 << 20)
    files = " ".join(alice.volume_file(name) for name in ("plain", root["name"]))
    found = lab.root(f"grep -lF -e {marker} -e /etc/passwd {files}").stdout
    assert found.split() == [alice.volume_file("plain")]

    alice.ssc("destroy", "vm")
    alice.ssc("volume", "export", root["name"], tmp_path / "out.img")
    assert (
        run([*tool("debugfs"), "-R", "cat /marker", f"{tmp_path}/out.img?offset={1 << 20}"]).stdout
        == f"{marker}\n"
    )


def test_fio_verifies_through_two_sds_that_die_under_it(alice, equipped):
    start(alice, "crypt", "vault")
    alerts = alice.alerts_from_now()
    alice.ssc("volume", "create", "data", "24M", "--for", "crypt+vault")
    shell = alice.boot(
        "vm", disk=["vdev=xvda, backend=crypt+vault, target=volume:data"], **equipped
    )
    fio = (
        "/usr/bin/fio --name=v --filename=/dev/xvda --direct=1 --ioengine=libaio --iodepth=16 "
        "--rw=randwrite --bsrange=512-128k --fsync=16 --verify=crc32c --verify_fatal=1"
    )
    shell.run(f"cd /tmp; (while [ ! -e stop ] && {fio} >log; do :; done; echo >ended) & :")

    def writes_more():
        written = "$(awk '{ print $7 }' /sys/block/xvda/stat)"
        shell.run(
            f"n={written}; until [ -e ended -o {written} -gt $((n + 4096)) ]; do sleep 0.2; done"
        )
        shell.run("[ ! -e ended ] || ! cat log")

    for sd in ("vault", "crypt"):
        writes_more()
        alice.ssc("destroy", sd)
        start(alice, sd)
        writes_more()
        # Udom0 gives it its key again, with no word from the tenant.
        alice.ssc("reboot", sd)
    writes_more()
    assert "err= 0" in shell.run("touch stop; wait; cat log")
    assert "err= 0" in shell.run(f"{fio} --verify_only")
    assert "I/O error" not in shell.run("dmesg")
    assert alerts() == []


def test_stock_cryptsetup_opens_an_export_after_resize_and_rotation(alice, equipped, tmp_path):
    marker = secrets.token_hex(16)
    start(alice, "crypt")
    alice.ssc("volume", "create", "data", "1M", "--for", "crypt")
    alice.ssc("volume", "resize", "data", "2M")
    alice.ssc("key", "rotate", "data")
    shell = alice.boot("vm", disk=["vdev=xvda, backend=crypt, target=volume:data"])
    shell.run(f"echo {marker} | dd of=/dev/xvda bs=1M seek=1 conv=fsync")
    assert "in-use" in alice.refused("key", "rotate", "data")
    alice.ssc("destroy", "vm")

    said = alice.ssc(
        "volume", "export", "data", "image", "--cryptsetup", "key", cwd=tmp_path
    ).stdout
    words = shlex.split(re.search("cryptsetup open .*", said)[0])
    disks = [f"{tmp_path}/image,raw,xvda,rw", f"{tmp_path}/key,raw,xvdb,r"]
    shell = alice.boot("stock", disk=disks, **equipped)
    shell.run("cd /tmp; ln -s /dev/xvda image; head -c 64 /dev/xvdb >key")
    shell.run(f"DM_DISABLE_UDEV=1 /usr/sbin/{shlex.join(words)}")
    assert shell.run("tr -d '\\0' </dev/mapper/data") == marker


@pytest.mark.parametrize("order", itertools.permutations(["vm", "crypt", "vault"]), ids="-".join)
def test_every_order_of_ending_leaves_nothing_behind(lab, alice, tmp_path, order):
    """The firewall ends with sd:crypt, so both before and after the VM."""
    alice.ssc("volume", "create", "data", "1M", "--for", "crypt+vault")
    (tmp_path / "all.nft").write_text(
        "table bridge t { chain c { type filter hook forward priority 0; }; }\n"
    )
    before, alerts = alice.holdings_at_rest(), alice.alerts_from_now()
    for verb, earlier in ((["destroy"], ""), (["shutdown", "-w"], "destroy")):
        start(alice, "crypt", "vault")
        alice.ssc("create", "sd:firewall", f"config={tmp_path}/all.nft")
        disk = "vdev=xvda, backend=crypt+vault, target=volume:data"
        shell = alice.boot("vm", disk=[disk], vif=["backend=firewall"])
        assert shell.run("head -c 7 /dev/xvda | tr -d '\\0'") == earlier
        shell.run(f"echo {verb[0]} | dd of=/dev/xvda conv=fsync")
        shell.address()
        for name in order:
            for domain in [name, "firewall"] if name == "crypt" else [name]:
                alice.ssc(*verb, domain)
        alice.destroy_all()
        lab.await_holdings(before)
    assert alerts() == []
