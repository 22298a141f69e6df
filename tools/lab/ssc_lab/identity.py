"""What sets one host's Sdom0 apart from the released image: name, keys, addresses, a short boot."""

import uuid
from pathlib import Path

from ssc_lab import machine, nas, network
from ssc_lab.build import Build
from ssc_lab.errors import run
from ssc_lab.state import Settings

BRIDGE = "xenbr0"
STORAGE = "/var/lib/ssc/storage"

_SSHD = """\
AuthorizedKeysFile /etc/ssh/lab_authorized_keys .ssh/authorized_keys
# Every `ssc-lab ssh` is a session of one shared connection.
MaxSessions 100
UsePAM no
"""

_READY = f"""\
[Unit]
Description=Tell the lab that sshd is up
After=ssh.service

[Service]
ExecStart=bash -c 'for _ in {{1..600}}; do \\
    echo up >/dev/tcp/{machine.READY_ADDRESS}/{machine.READY_PORT} && break; sleep 0.5; done'
"""

_MOUNT = f"""\
[Service]
ExecStartPre=sh -c 'mkdir -p {STORAGE}; until mountpoint -q {STORAGE} || \\
    mount -t nfs4 -o vers=4.2,addr={nas.ADDRESS} {nas.ADDRESS}:/ {STORAGE}; do sleep 1; done'
"""
_SHARED_STORAGE = {"/etc/systemd/system/ssc-node.service.d/lab.conf": _MOUNT}

# Under emulation, each device that udev visits and each module that it loads delays the boot.
_COLDPLUG = """\
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add -s virtio -s net -s block -s tpm -s tpmrm
"""
_MODULES = "".join(f"blacklist {name}\n" for name in ("cfg80211", "efi_pstore", "qemu_fw_cfg"))
# So does each process. These units have no work to do in the lab; an empty file masks one.
_IDLE_UNITS = (
    "getty@tty1.service",
    "serial-getty@hvc0.service",
    "kmod-static-nodes.service",
    "resolv-conf.path",
    "run-lock.mount",
    "systemd-random-seed.service",
    "systemd-remount-fs.service",
    "systemd-tmpfiles-setup-dev-early.service",
    "systemd-tmpfiles-setup-dev.service",
    "systemd-user-sessions.service",
    "tmp.mount",
)
# And compiling system-call filters for systemd's own services takes seconds each.
_NO_FILTERS = "[Manager]\nManagerEnvironment=SYSTEMD_SECCOMP=0\n"
_SHORT_BOOT = {
    "/etc/systemd/system/systemd-udev-trigger.service.d/lab.conf": _COLDPLUG,
    "/etc/systemd/system.conf.d/lab.conf": _NO_FILTERS,
    "/etc/modprobe.d/lab.conf": _MODULES,
    **{f"/etc/systemd/system/{unit}": "" for unit in _IDLE_UNITS},
}

_SSH = """\
User root
HostName 127.0.0.1
HostKeyAlias host
IdentityFile ssh_key
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile known_hosts
StrictHostKeyChecking yes
BatchMode yes
KexAlgorithms curve25519-sha256
Ciphers aes128-gcm@openssh.com
ControlMaster auto
ControlPath ssh.sock
ControlPersist yes
ConnectTimeout 60
"""


def make(build: Build, folder: Path, name: str, number: int, settings: Settings) -> dict[str, str]:
    """Write our side of ssh into the host's folder, and return the files for its disk."""
    _, client_public = _key_pair(build, folder / "ssh_key")
    host_private, host_public = _key_pair(build, folder / "host_key")
    (folder / "known_hosts").write_text(f"host {host_public}")
    (folder / "ssh_config").write_text(_SSH)
    static = "LinkLocalAddressing=no\nIPv6AcceptRA=no\n"
    return {
        "/etc/hostname": f"{name}\n",
        "/etc/machine-id": f"{uuid.uuid4().hex}\n",
        "/etc/resolv.conf": "nameserver 10.0.2.3\n",
        "/etc/ssh/ssh_host_ed25519_key": host_private,
        "/etc/ssh/lab_authorized_keys": client_public,
        "/etc/ssh/sshd_config.d/lab.conf": _SSHD,
        "/etc/systemd/system/lab-ready.service": _READY,
        "/etc/systemd/system/ssh.service.d/lab.conf": (
            "[Unit]\nWants=lab-ready.service\n\n[Service]\nExecStartPre=\n"
        ),
        **({} if settings.image or settings.nvme else _SHORT_BOOT),
        **(_SHARED_STORAGE if settings.shared_storage else {}),
        # These addresses are fixed in QEMU's user network.
        "/etc/systemd/network/10-management.network": (
            f"[Match]\nPermanentMACAddress={machine.management_mac(number)}\n\n"
            f"[Network]\n{static}Address=10.0.2.15/24\nGateway=10.0.2.2\nDNS=10.0.2.3\n"
        ),
        "/etc/systemd/network/10-uplink.network": (
            f"[Match]\nPermanentMACAddress={machine.uplink_mac(number)}\n\n"
            f"[Network]\nBridge={BRIDGE}\n"
        ),
        f"/etc/systemd/network/10-{BRIDGE}.netdev": (
            f"[NetDev]\nName={BRIDGE}\nKind=bridge\nMACAddress={machine.uplink_mac(number)}\n"
        ),
        f"/etc/systemd/network/10-{BRIDGE}.network": (
            f"[Match]\nName={BRIDGE}\n\n[Network]\n{static}ConfigureWithoutCarrier=yes\n"
            f"Address={network.uplink_address(number)}/24\n"
        ),
    }


def _key_pair(build: Build, file: Path) -> tuple[str, str]:
    options = ["-q", "-t", "ed25519", "-N", "", "-C", "ssc-lab", "-f", str(file)]
    run("make an ssh key", [*build.tool("ssh-keygen"), *options])
    return file.read_text(), file.with_suffix(".pub").read_text()
