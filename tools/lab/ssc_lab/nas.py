"""The file server on which a lab's hosts share their storage: Linux's NFS, in a small machine."""

import os
import shutil
import time
from pathlib import Path

from ssc_lab import machine
from ssc_lab.build import Build
from ssc_lab.daemon import Daemon
from ssc_lab.errors import LabError, run
from ssc_lab.network import Network

ADDRESS = "198.51.100.253"
_BOOT_SECONDS = 300


class Nas:
    def __init__(self, lab: Path, build: Build) -> None:
        self._folder = lab / "nas"
        self._build = build
        self._log = self._folder / "serial.log"
        self.qemu = Daemon(self._folder, "qemu")

    def start(self, network: Network, durable: bool) -> None:
        if self.qemu.pid() is not None:
            return
        self._folder.mkdir(exist_ok=True)
        if not (disk := self._folder / "disk.img").exists():
            options = ["-qF", "-t", "ext4", "-i", "262144", "-E", "assume_storage_prezeroed=1"]
            command = [*self._build.tool("mke2fs"), *options, "disk.new", "64G"]
            run("make the file server's disk", command, cwd=self._folder)
            (self._folder / "disk.new").rename(disk)
        variables = self._build.file("root/usr/share/OVMF/OVMF_VARS_4M.fd")
        shutil.copyfile(variables, self._folder / "vars.fd")
        self._log.unlink(missing_ok=True)
        tap = network.plug("nas")
        try:
            self.qemu.start(
                machine.nas(self._build, durable, tap), self._log.exists, pass_fds=[tap]
            )
        finally:
            os.close(tap)

    def wait(self) -> None:
        deadline = time.monotonic() + _BOOT_SECONDS
        while b"NAS ready" not in (log := self._log.read_bytes()):
            if self.qemu.pid() is None or b"Kernel panic" in log or time.monotonic() > deadline:
                raise LabError(f"the file server did not start: see {self._log}")
            time.sleep(0.2)
