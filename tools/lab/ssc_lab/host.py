"""One host: its folder, its power switch and the way into its Sdom0."""

import os
import re
import shutil
import socket
import time
from pathlib import Path

from ssc_lab import disks, identity, machine, tpm
from ssc_lab.build import Build
from ssc_lab.daemon import Daemon
from ssc_lab.errors import LabError, run
from ssc_lab.network import Network
from ssc_lab.state import Ports, Settings

DASHBOARD = "d1"
_DASHBOARD_NUMBER = 200
_BOOT_SECONDS = 600
_TAIL_LINES = 30
_ESCAPES = re.compile(r"\x1b(\[[0-9;=?!]*[A-Za-z]|[^\[])|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# What the serial log shows once a boot can no longer succeed.
_DEAD_ENDS = {
    r"BdsDxe: failed to load .*Access Denied": "Secure Boot refused the image",
    r"No bootable option|starting Boot\w+ \"(UiApp|EFI )": "firmware found nothing to boot",
    r"\(XEN\).* (Panic on CPU|FATAL TRAP|Manual reset required)": "Xen stopped",
    r"Hardware Dom\d+ (halted|crashed|shutdown)|System halted": "the host halted",
    r"Kernel panic": "Sdom0's kernel panicked",
    r"You are in emergency mode": "Sdom0 could not start its services",
    r"(?s)\(XEN\) Xen version.*BdsDxe: ": "the host restarted",
}


class Host:
    def __init__(self, lab: Path, build: Build, name: str, ports: Ports) -> None:
        self.name = name
        self.number = _DASHBOARD_NUMBER if name == DASHBOARD else int(name.removeprefix("h"))
        self.folder = lab / name
        self.ports = ports
        self.serial_log = self.folder / "serial.log"
        self._build = build
        self._qemu = Daemon(self.folder, "qemu")
        self._swtpm = Daemon(self.folder, "swtpm")
        self._relay = Daemon(self.folder, "relay")

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.ports.ssc}"

    def is_running(self) -> bool:
        return self._qemu.pid() is not None

    def create(self, settings: Settings) -> None:
        """Make the host's folder, whole or not at all."""
        build, draft = self._build, self.folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        image = Path(settings.image) if settings.image else None
        if not image:
            (efi := draft / "esp" / disks.EFI_IMAGE).parent.mkdir(parents=True)
            shutil.copyfile(build.efi_image(settings.stock), efi)
        blank = build.file("root/usr/share/OVMF/OVMF_VARS_4M.fd")
        shutil.copyfile(settings.secure_boot or blank, draft / "vars.fd")
        tpm.manufacture(build, self.folder.parent, draft / "tpm")
        files = identity.make(build, draft, self.name, self.number, settings)
        disks.make_root_disk(build, image, draft / "disk.img", files)
        draft.rename(self.folder)

    def power_on(self, settings: Settings, network: Network) -> None:
        """Start the host. `ports` change only if the last ones are no longer free."""
        self.power_off()
        if not settings.image:
            disks.pack_esp(self._build, self.folder / "esp", self.folder / "esp.img")
        if self.serial_log.exists():
            self.serial_log.replace(self.folder / "serial.previous.log")
        self._swtpm.start(tpm.command(self._build), (self.folder / tpm.SOCKET).exists)
        with _listener(self.ports.ssh) as ssh, _listener(self.ports.ssc) as ssc:
            self.ports.ssh, self.ports.ssc = ssh.getsockname()[1], ssc.getsockname()[1]
            self._relay.start(network.relay(ssc, self.number), pass_fds=[ssc.fileno()])
        tap = network.plug(self.name)
        try:
            qemu = machine.command(self._build, settings, self.number, self.ports, tap)
            self._qemu.start(qemu, (self.folder / machine.READY_FILE).exists, pass_fds=[tap])
        finally:
            os.close(tap)

    def power_off(self) -> None:
        # The shared ssh connection ends by itself, with QEMU's side of it.
        for daemon in self._qemu, self._swtpm, self._relay:
            daemon.stop()
        for leftover in (tpm.SOCKET, machine.READY_FILE, "ssh.sock"):
            (self.folder / leftover).unlink(missing_ok=True)

    def wait_for_ssh(self) -> None:
        """Return once Sdom0 says that sshd is up; fail as soon as it never will."""
        deadline = time.monotonic() + _BOOT_SECONDS
        while (self.folder / machine.READY_FILE).stat().st_size == 0:
            if cause := self._dead_end():
                raise self._failure(f"did not boot: {cause}")
            if time.monotonic() > deadline:
                raise self._failure(f"did not boot within {_BOOT_SECONDS} s")
            time.sleep(0.2)

    def _dead_end(self) -> str | None:
        if not self.is_running():
            return f"QEMU exited. {self._qemu.log.read_text()}".strip()
        if self._swtpm.pid() is None:
            return f"its TPM exited. {self._swtpm.log.read_text()}".strip()
        serial = self._serial()
        return next((why for sign, why in _DEAD_ENDS.items() if re.search(sign, serial)), None)

    def _serial(self) -> str:
        if not self.serial_log.exists():
            return ""
        return _ESCAPES.sub("", self.serial_log.read_bytes().decode(errors="replace"))

    def _failure(self, what: str) -> LabError:
        tail = "\n".join(self._serial().strip().splitlines()[-_TAIL_LINES:])
        return LabError(
            f"{self.name} {what}\n\n{tail}\n\nThe whole log is {self.serial_log}. "
            f"To start the host afresh, run `ssc-lab kill {self.name}`, then `ssc-lab up`."
        )

    def ssh(self, *words: str) -> list[str]:
        """A command line to run in the host's folder, where the shared connection's socket is."""
        options = ["-F", "ssh_config", "-p", str(self.ports.ssh)]
        return [*self._build.tool("ssh"), *options, "--", self.name, *words]

    def run(self, purpose: str, script: str) -> str:
        return run(purpose, self.ssh("sh", "-es"), stdin=script, cwd=self.folder)


def _listener(preferred: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", preferred))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))
