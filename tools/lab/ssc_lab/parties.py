"""The provider, the operator and two tenants, each set up with the product's own commands."""

import os
import shutil
from pathlib import Path

from ssc_lab import disks, tpm
from ssc_lab.build import Build
from ssc_lab.errors import run
from ssc_lab.host import Host
from ssc_lab.identity import BRIDGE, STORAGE
from ssc_lab.progress import stage

TENANTS = {"alice": "192.0.2.0/25", "bob": "192.0.2.128/25"}


def provider_home(lab: Path) -> Path:
    return lab / "provider"


def tenant_home(lab: Path, name: str) -> Path:
    return lab / "tenants" / name


class Parties:
    """Each stage leaves a mark when it is done, so that an interrupted `up` can be run again."""

    def __init__(self, lab: Path, build: Build) -> None:
        self._lab = lab
        self._build = build
        self._trust = lab / "trust.json"

    def create(self, image_of: Host | None) -> None:
        """Make the tenants, and the provider, which signs a host's EFI image or the build's."""
        if (mark := self._lab / "parties.done").exists():
            return
        with stage("make the provider and the tenants"):
            for home in (provider_home(self._lab), self._lab / "tenants"):
                shutil.rmtree(home, ignore_errors=True)
            (self._lab / "tenants").mkdir()
            self._provider("init", "--name", "lab")
            if image_of:
                release = self._lab / "release.efi"
                disks.copy_efi_image(self._build, image_of.folder / "disk.img", release)
            else:
                release = self._build.efi_image(stock=False)
            self._provider("sign-release", release)
            for name in TENANTS:
                self._tenant(name, "init")
            self._publish_trust()
            mark.touch()

    def publish_addresses(self, hosts: list[Host]) -> None:
        """Write our hosts' lines in each tenant's `hosts` file, and keep any others."""
        ours = {host.name: f"{host.name} {host.address}" for host in hosts}
        for name in TENANTS:
            file = tenant_home(self._lab, name) / "hosts"
            lines = file.read_text().splitlines() if file.exists() else []
            theirs = [line for line in lines if line.partition(" ")[0] not in ours]
            file.write_text("\n".join([*ours.values(), *theirs]) + "\n")

    def admit_tenants(self, host: Host) -> None:
        if (mark := host.folder / "tenants.done").exists():
            return
        with stage(f"add the tenants to {host.name}"):
            script = [
                f"sscadm host init --bridge {BRIDGE} --storage {STORAGE}",
                "known=$(sscadm tenant list --json)",
            ]
            for name, addresses in TENANTS.items():
                key = self._tenant(name, "key", "public").strip()
                add = f"sscadm tenant add {name} {key}"
                script += [
                    f"""case $known in *'"{name}"'*) ;; *) {add} ;; esac""",
                    f"sscadm tenant set {name} --addresses {addresses}",
                ]
            host.run(f"set up {host.name}", "\n".join([*script, "sync"]))
            mark.touch()

    def enrol(self, host: Host) -> None:
        if (mark := host.folder / "enrolled.done").exists():
            return
        with stage(f"enrol {host.name}"):
            authority = tpm.authority(self._lab)
            self._provider("enrol", host.address, "--name", host.name, "--ek-ca", authority)
            host.run(f"flush {host.name}'s disk", "sync")
            self._publish_trust()
            mark.touch()

    def _publish_trust(self) -> None:
        self._trust.unlink(missing_ok=True)
        self._provider("export-trust", self._trust)
        for name in TENANTS:
            self._tenant(name, "trust", "add", self._trust)

    def _provider(self, *words: str | Path) -> str:
        return self._run("ssc-provider", words, SSC_PROVIDER_HOME=provider_home(self._lab))

    def _tenant(self, name: str, *words: str | Path) -> str:
        return self._run("ssc", words, SSC_HOME=tenant_home(self._lab, name))

    def _run(self, program: str, words: tuple[str | Path, ...], **homes: Path) -> str:
        env = {**os.environ, **{name: str(home) for name, home in homes.items()}}
        command = [self._build.file(f"bin/{program}"), *words]
        return run(f"run `{program} {words[0]}`", command, env=env)


def is_enrolled(host: Host) -> bool:
    return (host.folder / "enrolled.done").exists()
