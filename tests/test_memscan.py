"""sd:memscan against real kernels. What it lists is compared with what the guest says itself."""

import ipaddress
import json
import re
import shutil
import struct

import pytest

from rig.lab import BUILD, GUEST, eventually, run, tool
from rig.tenant import Console

pytestmark = pytest.mark.full

FOUND_SOMETHING = 3
NO_KERNEL = {"kernel": None, "ramdisk": None, "cmdline": None, "type": None}
STATES = {"01": "established", "06": "time-wait", "07": "unconnected", "0A": "listen"}

SERVICES = [
    "httpd -p 127.0.0.1:80 && httpd -p [::1]:81",
    "(sleep 9999 | nc 127.0.0.1 80 &)",
    "syslogd -R 127.0.0.1:514 -R [::1]:514",
    "until [ $(netstat -uan | grep -c ^udp) = 2 ]; do logger bind; sleep 0.1; done",
    "insmod /test/tamper.ko",
]
# Forks, loads a module, and has the kernel patch static keys and static calls, without end.
CHURN = """
mount -t tracefs none /sys/kernel/tracing
while [ ! -e /tmp/stop ]; do /bin/true; done &
while [ ! -e /tmp/stop ]; do
    for on in 1 0; do
        insmod /test/tamper.ko
        echo $on >/proc/sys/kernel/sched_schedstats
        echo $on >/sys/kernel/tracing/events/sched/sched_switch/enable
        rmmod tamper
    done
    echo round >>/tmp/rounds
done
wait
"""


def ramdisk(folder, **files):
    """The sample guest's, with the test modules in /test, and `files` in /etc."""
    tree = folder / "tree"
    shutil.copytree(BUILD / "modules", tree / "test")
    (tree / "test/churn").write_text(CHURN)
    (tree / "etc").mkdir()
    for name, text in files.items():
        (tree / "etc" / name).write_text(text)
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    run([*tool("cpio"), "-o", "-H", "newc", "-O", folder / "more"], stdin=names, cwd=tree)
    first = (GUEST / "initrd").read_bytes()
    (folder / "initrd").write_bytes(first + bytes(-len(first) % 4) + (folder / "more").read_bytes())
    return folder / "initrd"


class Watched:
    """A guest's shell, and `call`, which runs one of memscan's verbs on that guest."""

    def __init__(self, shell, call):
        self.shell = shell
        self.call = call

    def listing(self, verb):
        return json.loads(self.call(verb, "--json").stdout)

    def findings(self):
        done = self.call("scan", "--json", check=False)
        assert done.returncode in (0, FOUND_SOMETHING), done.said
        found = json.loads(done.stdout)
        assert bool(found) == (done.returncode == FOUND_SOMETHING)
        return [(finding["kind"], finding["text"]) for finding in found]

    def symbol(self, name):
        return int(self.shell.run(f"grep -m1 ' {name}$' /proc/kallsyms").split()[0], 16)

    def own_processes(self):
        rows = (line.split(None, 2) for line in self.shell.run("ps -eo pid,ppid,comm").splitlines())
        return {process(*row) for row in rows if row[0].isdigit()}

    def own_sockets(self):
        holders = {}
        for line in self.shell.run("ls -l /proc/[0-9]*/fd/ 2>/dev/null | cat").splitlines():
            if heading := re.fullmatch(r"/proc/(\d+)/fd/:", line):
                pid = int(heading[1])
            elif inode := re.search(r"socket:\[(\d+)\]", line):
                holders.setdefault(inode[1], set()).add(pid)
        sockets = set()
        for protocol in ("tcp", "tcp6", "udp", "udp6"):
            for line in self.shell.run(f"cat /proc/net/{protocol}").splitlines()[1:]:
                _, local, remote, state, *_, inode = line.split()[:10]
                owners = frozenset(holders.get(inode, ()))
                sockets.add((protocol, from_proc(local), from_proc(remote), STATES[state], owners))
        return sockets


def process(pid, ppid, name):
    """/proc adds to a worker's name what it last worked on."""
    return int(pid), int(ppid), re.sub(r"^(kworker/[^-+]*).*", r"\1", name.strip()[:15])


def from_proc(endpoint):
    words, port = endpoint.split(":")
    packed = b"".join(struct.pack("<I", int(word, 16)) for word in re.findall(".{8}", words))
    return (ipaddress.ip_address(packed), int(port, 16)) if int(port, 16) else None


def from_memscan(endpoint):
    if endpoint is None:
        return None
    host, port = endpoint.rsplit(":", 1)
    return ipaddress.ip_address(host.strip("[]")), int(port)


def same_processes(guest):
    """Its own ps runs before and after, since it lists itself and the kernel starts workers."""
    before, listed, after = guest.own_processes(), guest.listing("ps"), guest.own_processes()
    ours = {process(p["pid"], p["ppid"], p["name"]) for p in listed}
    assert len(ours) == len(listed) > 20
    assert before & after <= ours <= before | after
    assert not any(p["hidden"] for p in listed)
    return {p["name"]: p for p in listed}


def same_modules(guest):
    own = re.findall(r"(?m)^(\S+) (\d+) .* (0x\w+)", guest.shell.run("cat /proc/modules"))
    assert [(m["name"], str(m["size"]), m["address"]) for m in guest.listing("modules")] == own
    return [name for name, _, _ in own]


def same_sockets(guest):
    listed = guest.listing("sockets")
    ours = {
        (
            *(s["protocol"], from_memscan(s["local"]), from_memscan(s["remote"]), s["state"]),
            frozenset(owner["pid"] for owner in s["owners"]),
        )
        for s in listed
        if s["protocol"] != "unix" and s["local"]
    }
    assert ours == guest.own_sockets()
    return {(s["protocol"], s["local"], owner["name"]) for s in listed for owner in s["owners"]}


def lists_busybox(guest):
    for command in SERVICES:
        guest.shell.run(command)
    guest.shell.run("until [ $(pidof httpd | wc -w) = 3 ]; do sleep 0.1; done")
    held = same_sockets(guest)
    assert {("tcp", "127.0.0.1:80", "httpd"), ("tcp6", "[::1]:81", "httpd")} <= held
    assert {protocol for protocol, _, name in held if name == "syslogd"} == {"udp", "udp6", "unix"}
    assert ("unix", "/dev/log", "syslogd") in held
    named = same_processes(guest)
    assert named["kthreadd"]["kernel_thread"] and not named["syslogd"]["kernel_thread"]
    assert "tamper" in same_modules(guest)
    guest.shell.run("rmmod tamper")


def stays_quiet_when_busy(guest):
    assert guest.findings() == []
    guest.shell.run("touch /tmp/rounds; (sh -e /test/churn && touch /tmp/stopped) & true")

    def rounds_after_a_scan():
        assert guest.findings() == []
        return int(guest.shell.run("wc -l </tmp/rounds"))

    eventually("the guest to be busy", lambda: rounds_after_a_scan() >= 3)
    guest.shell.run("touch /tmp/stop; wait $!; test -e /tmp/stopped")


def hide_process(guest):
    pid = int(guest.shell.run("sleep 9999 & echo $!").split()[-1])
    guest.shell.run(f"insmod /test/hide_process.ko pid={pid}")
    assert [p["pid"] for p in guest.listing("ps") if p["hidden"]] == [pid]
    return "hidden-process", f"process {pid} (sleep)", "hide_process"


def hook_system_call(guest):
    guest.shell.run(f"insmod /test/tamper.ko sys_call_table={guest.symbol('sys_call_table')}")
    return "syscall-hook", f"system call 184 points to {guest.symbol('elsewhere.*'):#x}", "tamper"


def hook_interrupt(guest):
    guest.shell.run(f"insmod /test/tamper.ko idt_table={guest.symbol('idt_table')}")
    return "idt-hook", "interrupt 224 ", "tamper"


def change_text(guest):
    address = guest.symbol("__x64_sys_swapoff")
    guest.shell.run(f"insmod /test/tamper.ko text={address}")
    return "text-changed", f"256 bytes at {address & ~255:#x}", "tamper"


def hide_module(guest):
    """It cannot be unloaded, so this comes last."""
    guest.shell.run("insmod /test/hide_module.ko sysfs=0")
    assert "hide_module" not in guest.shell.run("cat /proc/modules; ls /sys/module")
    assert [m["name"] for m in guest.listing("modules") if m["hidden"]] == ["hide_module"]
    return "hidden-module", "module hide_module ", None


# Each returns the kind of finding that is due, a part of its text, and the module to unload.
TAMPERINGS = [hide_process, hook_system_call, hook_interrupt, change_text, hide_module]


@pytest.fixture(scope="module")
def scanner(alice):
    alice.create_sd("scan", "sd:memscan")

    def watch(vm, shell):
        return Watched(shell, lambda *w, **how: alice.ssc("sd", "call", "scan", *w, vm, **how))

    return watch


@pytest.fixture(scope="module")
def guest(alice, scanner, tmp_path_factory):
    """Granted while it boots, which memscan must sit out."""
    alice.create("watched", ramdisk=str(ramdisk(tmp_path_factory.mktemp("watched"))))
    alice.ssc("grant", "scan", "watched", "KERN_MEM")
    guest = scanner("watched", alice.shell("watched"))
    assert guest.findings() == []
    return guest


def alerts(alice, vm):
    return [(a["kind"], a["text"]) for a in alice.json("alerts") if a.get("vm") == vm]


def test_its_lists_equal_the_guests_own(guest):
    lists_busybox(guest)


def test_a_busy_guest_raises_no_alert(alice, guest):
    stays_quiet_when_busy(guest)
    assert alerts(alice, "watched") == []


@pytest.mark.parametrize("tamper", TAMPERINGS)
def test_tampering_raises_one_alert(alice, guest, tamper):
    earlier = len(alerts(alice, "watched"))
    kind, text, module = tamper(guest)
    eventually(f"a {kind} alert", lambda: alerts(alice, "watched")[earlier:])
    [found] = guest.findings()
    assert found[0] == kind and text in found[1]
    if module:
        guest.shell.run(f"rmmod {module}")
    assert alerts(alice, "watched")[earlier:] == [found]


def test_it_reads_nothing_once_its_right_is_revoked(alice, guest):
    assert guest.listing("ps")
    alice.ssc("revoke", "scan", "watched")
    assert "may not read watched" in alice.refused("sd", "call", "scan", "ps", "watched")


def test_debian_booted_by_grub(alice, scanner):
    disk = f"format=raw, vdev=xvda, access=rw, target={GUEST / 'debian.img'}"
    alice.create("debian", memory=512, disk=[disk], vif=[""], **NO_KERNEL)
    alice.ssc("grant", "scan", "debian", "KERN_MEM")
    guest = scanner("debian", alice.shell("debian", prompt="root@"))
    guest.shell.run("bind 'set enable-bracketed-paste off'; systemctl is-system-running --wait; :")
    assert guest.symbol("_stext") != 0xFFFFFFFF81000000, "KASLR is off"
    assert ("tcp", "0.0.0.0:80", "nginx") in same_sockets(guest)
    assert "xen_blkfront" in same_modules(guest)
    named = same_processes(guest)
    assert named["dbus-daemon"]["uid"] == int(guest.shell.run("id -u messagebus"))
    assert guest.findings() == alerts(alice, "debian") == []


@pytest.fixture
def five_levels(tmp_path):
    """Xen offers its guests no 5-level paging, so this one runs on QEMU, with its RAM in a file."""
    ram, firmware = tmp_path / "ram", BUILD / "root/usr/share/OVMF"
    qemu = [
        *tool(BUILD / "qemu/qemu-system-x86_64"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-machine", "q35,memory-backend=ram", "-accel", "tcg", "-cpu", "max,erms=off,fsrm=off"),
        *("-object", f"memory-backend-file,id=ram,size=256M,mem-path={ram},share=on"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={firmware}/OVMF_CODE_4M.fd"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={firmware}/OVMF_VARS_4M.fd"),
        # The kernel's test of its timer fails when a busy machine stalls QEMU.
        *("-kernel", GUEST / "vmlinuz", "-append", "console=ttyS0 quiet no_timer_check"),
        *("-initrd", ramdisk(tmp_path, inittab="ttyS0::respawn:-/bin/sh\n"), "-name", "QEMU"),
    ]
    shell = Console(qemu, None)
    source = ("--file", ram, "--state", tmp_path / "state")
    try:
        shell.expect("guest# ")
        yield Watched(shell, lambda *w, **how: run([BUILD / "bin/ssc-memscan", *w, *source], **how))
    finally:
        shell.close()
        ram.unlink(missing_ok=True)


def test_five_level_paging(five_levels):
    guest = five_levels
    guest.shell.run("grep -qw la57 /proc/cpuinfo")
    assert guest.symbol("_stext") != 0xFFFFFFFF81000000, "KASLR is off"
    lists_busybox(guest)
    stays_quiet_when_busy(guest)
    for tamper in TAMPERINGS:
        kind, text, module = tamper(guest)
        [found] = guest.findings()
        assert found[0] == kind and text in found[1]
        if module:
            guest.shell.run(f"rmmod {module}")
            assert guest.findings() == []
