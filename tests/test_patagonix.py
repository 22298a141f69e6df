"""Traps on execution, through sd:patagonix: no false alarm, and unknown code stopped in time."""

import shutil

import pytest

from rig.lab import GUEST, eventually, run, tool
from rig.patagonix import REWRITER, Watched, disk_of_samples

DEBIAN = GUEST / "debian.img"
NO_JIT = "sysctl.net.core.bpf_jit_enable=0"


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()
    alice.delete_volumes()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return disk_of_samples(tmp_path_factory.mktemp("samples"))


def debugfs(image, *words):
    run([*tool("debugfs"), *words, f"{image}?offset={1 << 20}"])


@pytest.fixture(scope="module")
def debian(alice, tmp_path_factory):
    """Its kernel and initramfs, and a database that lacks only the module `dummy`."""
    folder = tmp_path_factory.mktemp("debian")
    debugfs(DEBIAN, "-R", f"rdump /boot {folder}")
    [kernel], [ramdisk] = folder.glob("boot/vmlinuz-*"), folder.glob("boot/initrd.img-*")
    run(["cp", "--sparse=always", "--no-preserve=mode", DEBIAN, folder / "copy"])
    modules = f"/usr/lib/modules/{kernel.name.removeprefix('vmlinuz-')}/kernel"
    debugfs(folder / "copy", "-w", "-R", f"rm {modules}/drivers/net/dummy.ko.xz")
    done = alice.ssc("sd", "hash", folder / "copy", REWRITER, "-o", folder / "code")
    assert done.stderr == ""
    return str(kernel), str(ramdisk), folder / "code"


def test_a_guest_runs_only_what_is_listed_from_its_first_instruction(alice, samples, tmp_path):
    alice.ssc("sd", "hash", GUEST / "vmlinuz", GUEST / "initrd", REWRITER, "-o", tmp_path / "code")
    watched = Watched(alice, tmp_path / "code")
    watched.boot("guest ready", disk=[samples])
    assert {"vmlinuz", "initrd:/bin/busybox"} <= watched.seen().keys()
    watched.catches_each_kind(alice.shell("vm"), "insmod tamper.ko", "/bin/busybox")


@pytest.mark.full
@pytest.mark.parametrize("vcpus", [1, 2])
def test_debian_serves_pages_with_no_false_alarm(lab, alice, debian, samples, vcpus):
    kernel, ramdisk, code = debian
    watched = Watched(alice, code)
    watched.boot(
        "root@",
        kernel=kernel,
        ramdisk=ramdisk,
        cmdline=f"root=LABEL=guest-root rw console=hvc0 quiet lsm=apparmor {NO_JIT}",
        disk=[f"vdev=xvda, format=raw, target={DEBIAN}", samples],
        vif=[""],
        memory=512,
        vcpus=vcpus,
    )
    shell = alice.shell("vm", "root@.*# ")
    address = shell.address()
    eventually("nginx", lambda: lab.http_status(address) == 200)
    assert shell.run("nproc").endswith(str(vcpus))
    shell.run("echo 1 >/proc/sys/kernel/sched_schedstats; modprobe nf_tables")
    assert "/usr/sbin/nginx" in watched.seen()
    watched.catches_each_kind(shell, "modprobe dummy", "/usr/bin/kmod")


@pytest.mark.full
def test_it_can_join_late_only_alert_and_share_a_guest(alice, debian, samples, tmp_path):
    """GRUB starts the kernel at a random address."""
    unset = dict.fromkeys(["kernel", "ramdisk", "cmdline"])
    disks = [f"vdev=xvda, format=raw, target={DEBIAN}", samples]
    alice.create("vm", **unset, disk=disks, memory=512)
    shell = alice.shell("vm", "root@.*# ")
    shell.run("cd /tmp; tar -xf /dev/xvdb; ./unlisted; systemctl is-system-running --wait; :")
    # Nothing then runs the BPF programs that systemd has already had compiled.
    shell.run("kill -STOP $(pgrep '^systemd-|^dbus')")
    config = tmp_path / "config"
    config.mkdir()
    shutil.copy(debian[2], config)
    (config / "policy.txt").write_text("On-Violation alert\r\n")
    (tmp_path / "calls").write_text("program /tmp/unlisted\ndeny write\n")
    watched = Watched(alice, config)
    watched.grant()
    alice.ssc("create", "sd:syscall", f"config={tmp_path / 'calls'}")
    alice.ssc("grant", "syscall", "vm", "MONITOR", "KERN_MEM")

    assert shell.run("ls -lR /etc/ssh >/dev/null; ./unlisted").endswith("ran")
    eventually("both alerts", lambda: len(watched.alerts()) >= 2)
    assert [(kind, text.split()[1]) for _, kind, _, text in watched.alerts()] == [
        ("unknown-code", "/tmp/unlisted"),
        ("forbidden-call", "/tmp/unlisted"),
    ]

    alice.ssc("revoke", "syscall", "vm")
    alice.ssc("destroy", "patagonix")
    assert alice.vms()["vm"]["state"] == "paused-by-sd"
    heir = Watched(alice, debian[2])
    heir.grant()
    heir.stops(shell, "./unlisted", "/tmp/unlisted")
    alice.ssc("revoke", "patagonix", "vm")
    assert shell.run("./rewriter anonymous").endswith("ran")
