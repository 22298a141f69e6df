"""Volumes, and guests that boot from their own disks through PVH GRUB."""

import os

import pytest

from rig.lab import GUEST, run, tool

pytestmark = pytest.mark.full

MIB = 1 << 20


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()
    alice.delete_volumes()


def test_data_goes_from_a_qcow2_file_through_a_guest_and_back(alice, tmp_path):
    raw, qcow2, exported = (tmp_path / name for name in ("in.img", "in.qcow2", "out.img"))
    data = b"from the tenant\n" + os.urandom(MIB) + bytes(7 * MIB - 16)
    raw.write_bytes(data)
    run([*tool("qemu-img"), "convert", "-O", "qcow2", raw, qcow2])
    alice.ssc("volume", "import", "data", qcow2)
    alice.ssc("volume", "resize", "data", "16M")

    shell = alice.boot("vm", disk=["volume:data,raw,xvda,rw", f"file:{raw},xvdb,r"])
    assert shell.run("head -1 /dev/xvda; head -1 /dev/xvdb") == "from the tenant\nfrom the tenant"
    assert shell.attempt("echo x >/dev/xvdb")[0] != 0
    shell.run("echo FROM | dd of=/dev/xvda bs=4 count=1 conv=fsync")
    assert "in-use" in alice.refused("volume", "delete", "data")

    alice.ssc("shutdown", "-w", "vm")
    alice.ssc("volume", "export", "data", exported)
    assert exported.read_bytes() == b"FROM" + data[4:] + bytes(8 * MIB)


def test_a_disk_with_nothing_to_boot_says_so(alice):
    alice.ssc("volume", "create", "blank", "1M")
    alice.create("vm", kernel=None, ramdisk=None, cmdline=None, disk=["volume:blank,raw,xvda,rw"])
    alice.await_death("vm")
    assert "grub.cfg" in alice.ssc("dmesg", "vm").stdout


def test_a_pygrub_file_with_one_image_per_partition_boots_as_pvh(alice, tmp_path):
    copy = ["dd", f"if={GUEST}/debian.img", "bs=1M", "skip=1", "conv=sparse"]
    run([*copy, f"of={tmp_path}/root.img"])
    (tmp_path / "swap.img").write_bytes(bytes(MIB))
    (tmp_path / "old.cfg").write_text("""
        bootloader = 'pygrub'
        memory     = '512'
        root       = '/dev/xvda2 ro'
        disk       = [ 'file:root.img,xvda2,w', 'file:swap.img,xvda1,w', ]
        name       = 'old'
        vif        = [ 'ip=192.0.2.20 ,mac=00:16:3E:00:00:20' ]
    """)
    said = alice.ssc("create", tmp_path / "old.cfg").stderr
    assert all(word in said for word in ("notice:", "PVH", "pygrub", "warning:"))
    shell = alice.shell("old", prompt=r"root@\S+# ")
    assert "/dev/xvda2" in shell.run("findmnt -no SOURCE /")
    assert shell.address() == "192.0.2.20"


def test_a_qcow2_disk_boots_and_honours_its_nocloud_seed(alice, tmp_path):
    run([*tool("qemu-img"), "convert", "-O", "qcow2", GUEST / "debian.img", tmp_path / "os.qcow2"])
    seed = tmp_path / "seed"
    seed.mkdir()
    (seed / "meta-data").write_text("instance-id: one\nlocal-hostname: seeded\n")
    (seed / "user-data").write_text(
        "#cloud-config\nwrite_files:\n- path: /etc/greeting\n  content: from the seed\n"
    )
    run([*tool("xorriso"), "-as", "mkisofs", "-V", "cidata", "-JR", "-o", f"{seed}.iso", seed])
    disks = [f"{tmp_path}/os.qcow2,qcow2,xvda,rw", f"file:{seed}.iso,hdc:cdrom,r"]
    settings = {"kernel": None, "ramdisk": None, "cmdline": None, "type": None, "memory": 512}
    assert "PVH" in alice.create("vm", disk=disks, vif=[""], **settings).stderr
    shell = alice.shell("vm", prompt=r"root@\S+# ")
    shell.run("until [ -s /etc/greeting ]; do sleep 1; done")
    assert "from the seed" in shell.run("cat /etc/greeting")
    assert "seeded" in shell.run("hostname")
