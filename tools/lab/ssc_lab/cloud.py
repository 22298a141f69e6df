"""etcd and two controllers, which run on the outside client's machine."""

import shlex
from pathlib import Path

from ssc_lab.build import Build
from ssc_lab.daemon import Daemon
from ssc_lab.errors import run
from ssc_lab.host import DASHBOARD, Host
from ssc_lab.identity import BRIDGE, STORAGE
from ssc_lab.network import CLIENT_ADDRESS, Network
from ssc_lab.progress import stage

_CONTROLLERS = {"c1": f"{CLIENT_ADDRESS}:7444", "c2": f"{CLIENT_ADDRESS}:7445"}
# On the loopback of the lab's namespace, so no host or guest reaches it.
_ETCD = "http://127.0.0.1:2379"
_JOIN_SECONDS = 60


class Cloud:
    def __init__(self, lab: Path, build: Build, network: Network) -> None:
        self._folder = lab / "cloud"
        self._build = build
        self._network = network
        self.home = self._folder / "controller"
        self.daemons = {name: Daemon(self._folder, name) for name in ("etcd", *_CONTROLLERS)}

    def start(self, durable: bool) -> None:
        """Start whatever is not running."""
        self._folder.mkdir(exist_ok=True)
        etcd = [
            *self._network.enter(),
            *self._build.tool(self._build.file("etcd")),
            *("--data-dir=etcd", "--auto-compaction-retention=1h"),
            *(f"--listen-client-urls={_ETCD}", f"--advertise-client-urls={_ETCD}"),
            *([] if durable else ["--unsafe-no-fsync"]),
        ]
        self._launch("etcd", etcd, "serving client traffic")
        if not (mark := self._folder / "init.done").exists():
            addresses = ",".join(_CONTROLLERS.values())
            run("make the cloud", self._command("init", "--etcd", _ETCD, "--address", addresses))
            mark.touch()
        for name, address in _CONTROLLERS.items():
            self._launch(name, self._command("run", "--listen", address), "listening on")

    def admit(self, host: Host) -> None:
        if (mark := host.folder / "joined.done").exists():
            return
        with stage(f"join {host.name} to the cloud"):
            if not (invitation := host.folder / "invitation").exists():
                pool = "dashboard" if host.name == DASHBOARD else "general"
                add = self._command("host", "add", host.name, invitation, "--pool", pool)
                run(f"invite {host.name}", add)
            init = f"sscadm host init --bridge {BRIDGE} --storage {STORAGE} --join /dev/stdin"
            # The leader takes a moment to be elected, and to hear of a new member.
            script = f"""
                until printf %s {shlex.quote(invitation.read_text())} | {init}; do
                    [ $((tries = ${{tries:-0}} + 1)) -lt {_JOIN_SECONDS} ] || exit 1
                    sleep 1
                done
            """
            host.run(f"join {host.name} to the cloud", script)
            mark.touch()

    def stop(self) -> None:
        for daemon in self.daemons.values():
            daemon.stop()

    def _launch(self, name: str, command: list[str], sign: str) -> None:
        if (daemon := self.daemons[name]).pid() is None:
            daemon.start(command, lambda: sign in daemon.log.read_text())

    def _command(self, *words: str | Path) -> list[str]:
        program = [
            "env",
            f"SSC_CONTROLLER_HOME={self.home}",
            self._build.file("bin/ssc-controller"),
        ]
        return [*self._network.enter(), *map(str, (*program, *words))]
