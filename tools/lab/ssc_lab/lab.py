"""Starting and stopping the whole lab."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from ssc_lab import network, state
from ssc_lab.build import Build
from ssc_lab.cloud import Cloud
from ssc_lab.errors import LabError
from ssc_lab.host import DASHBOARD, Host
from ssc_lab.nas import Nas
from ssc_lab.parties import Parties
from ssc_lab.progress import stage
from ssc_lab.state import Ports, Settings

# What a lab keeps from its first `up`.
_FIXED = ("image", "secure_boot", "nvme")


@dataclass(frozen=True)
class Request:
    """What `up` was asked for. None leaves a setting as the lab remembers it."""

    hosts: int | None
    stock: bool
    enrol: bool
    memory_mib: int | None
    internet: bool | None
    durable: bool | None
    cloud: bool
    image: str | None
    secure_boot: str | None
    nvme: bool


class Lab:
    def __init__(self, folder: Path, build: Build) -> None:
        self.folder = folder
        self.build = build
        self.settings = state.load(folder)
        self.network = network.Network(folder, build)
        self.cloud = Cloud(folder, build, self.network)

    @property
    def hosts(self) -> list[Host]:
        known = self.settings.hosts.items()
        return [Host(self.folder, self.build, name, ports) for name, ports in known]

    def host(self, name: str) -> Host:
        for host in self.hosts:
            if host.name == name:
                return host
        raise LabError(f"the lab has no host {name}: name one of {', '.join(self.settings.hosts)}")

    def is_stale(self) -> bool:
        return self.settings.build != self.build.identity(self.settings.stock)

    def _adopt(self, request: Request) -> None:
        settings = self.settings
        afresh = "run `ssc-lab down --purge` (which deletes its VMs and keys), or set SSC_LAB"
        if request.stock and not settings.stock:
            raise LabError(f"the lab in {self.folder} runs SSC, not stock Xen: {afresh}")
        if settings.stock and not request.stock:
            raise LabError(f"the lab in {self.folder} runs stock Xen: add --stock, or {afresh}")
        if self.is_stale():
            raise LabError(f"the lab in {self.folder} was made from another build: {afresh}")
        for name in _FIXED:
            if getattr(request, name) and getattr(request, name) != getattr(settings, name):
                option = f"--{name.replace('_', '-')}"
                raise LabError(
                    f"the lab in {self.folder} was not made with that {option}: {afresh}"
                )
        had = len(settings.hosts.keys() - {DASHBOARD})
        count = request.hosts or had or 1
        if count < had:
            raise LabError(f"the lab in {self.folder} has {had} hosts: {afresh}")
        if request.cloud and had and not settings.shared_storage:
            raise LabError(
                f"a cloud shares storage, and the lab in {self.folder} does not: {afresh}"
            )

        changed = False
        for name in ("memory_mib", "internet", "durable"):
            if getattr(request, name) not in (None, getattr(settings, name)):
                setattr(settings, name, getattr(request, name))
                changed = True
        for host in self.hosts:
            if changed and host.is_running():
                print(f"  {host.name} takes the new settings at its next start", file=sys.stderr)
        settings.cloud |= request.cloud
        if not settings.hosts:
            settings.shared_storage = (count > 1 or settings.cloud) and not settings.stock
        elif count > had and not (settings.shared_storage or settings.stock):
            print("  only a lab that starts with several hosts shares storage", file=sys.stderr)
        for number in range(1, count + 1):
            settings.hosts.setdefault(f"h{number}", Ports())
        if settings.cloud:
            settings.hosts[DASHBOARD] = settings.hosts.pop(DASHBOARD, Ports())
        state.save(self.folder, settings)

    def up(self, request: Request) -> None:
        self._adopt(request)
        stock, hosts = self.settings.stock, self.hosts
        for host in hosts:
            if not host.folder.exists():
                with stage(f"make {host.name}'s disk and TPM"):
                    host.create(self.settings)
        parties = Parties(self.folder, self.build)
        if not stock:
            parties.create(hosts[0] if self.settings.image else None)
        if self.network.holder.pid() is None and any(host.is_running() for host in hosts):
            raise LabError("the lab's network has died: run `ssc-lab down`, then `ssc-lab up`")
        self.network.start()
        if self.settings.shared_storage:
            with stage("start the file server"):
                nas = Nas(self.folder, self.build)
                nas.start(self.network, self.settings.durable)
                nas.wait()
        if self.settings.cloud:
            with stage("start etcd and the controllers"):
                self.cloud.start(self.settings.durable)

        for host in hosts:
            if not host.is_running():
                host.power_on(self.settings, self.network)
                state.save(self.folder, self.settings)
        if not stock:
            parties.publish_addresses(hosts)

        for host in hosts:
            with stage(f"boot {host.name} (log: {host.serial_log})"):
                host.wait_for_ssh()
                unit = "xen" if stock else "ssc-node"
                log = f"journalctl -b -n 20 -o cat -u {unit}"
                host.run(f"start {unit}.service", f"systemctl start {unit} || {{ {log}; exit 1; }}")
            if not stock:
                parties.admit_tenants(host)
                if request.enrol:
                    parties.enrol(host)
            if self.settings.cloud:
                self.cloud.admit(host)


def up(folder: Path, build: Build, request: Request) -> Lab:
    network.check()
    fixed = {name: getattr(request, name) for name in _FIXED}
    fresh = Settings(request.stock, build.identity(request.stock), **fixed)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with state.locked(folder):
        if not state.exists(folder):
            # `down --purge` deletes the folder, so it must hold nothing of anyone else's.
            if any(folder.iterdir()):
                raise LabError(f"{folder} is not empty and not a lab: set SSC_LAB to a new folder")
            state.save(folder, fresh)
        lab = Lab(folder, build)
        lab.up(request)
        return lab


def down(folder: Path, build: Build, purge: bool) -> None:
    """Goes by the folders, not the settings, so that it also ends a lab that it cannot read."""
    if not state.exists(folder):
        print(f"there is no lab in {folder}", file=sys.stderr)
        return
    with state.locked(folder):
        for path in folder.iterdir():
            if path.name == DASHBOARD or (path.name.startswith("h") and path.name[1:].isdecimal()):
                Host(folder, build, path.name, Ports()).power_off()
        Nas(folder, build).qemu.stop()
        uplink = network.Network(folder, build)
        Cloud(folder, build, uplink).stop()
        uplink.holder.stop()
        if purge:
            shutil.rmtree(folder)
