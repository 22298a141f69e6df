"""Real controllers on real etcd, on loopback."""

import base64
import contextlib
import json
import socket
import tempfile
import urllib.request
from pathlib import Path

from rig.lab import BUILD, eventually, run, tool
from ssc_lab.daemon import Daemon

CONTROLLER = BUILD / "bin/ssc-controller"


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Plane:
    def __init__(self, folder, members):
        self.folder = folder
        self.home = folder / "home"
        ports = iter(free_ports(2 + 2 * members))
        self.addresses = {name: f"127.0.0.1:{next(ports)}" for name in ("c1", "c2")}
        self.members = {f"e{n + 1}": (next(ports), next(ports)) for n in range(members)}
        self.urls = [f"http://127.0.0.1:{port}" for port, _ in self.members.values()]
        self.daemons = {name: Daemon(folder, name) for name in (*self.addresses, *self.members)}

    def start_etcd(self, *options, scheme="http"):
        peers = {name: f"http://127.0.0.1:{port}" for name, (_, port) in self.members.items()}
        for name, (port, _) in self.members.items():
            url = f"{scheme}://127.0.0.1:{port}"
            command = [
                *(*tool(BUILD / "etcd"), f"--name={name}", *options),
                *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                *(f"--{key}-peer-urls={peers[name]}" for key in ("listen", "initial-advertise")),
                f"--initial-cluster={','.join(map('='.join, peers.items()))}",
            ]
            self.daemons[name].start(list(map(str, command)))
        for name in self.members:
            eventually(name, lambda name=name: "serving client traffic" in self.log(name), 30)

    def command(self, *words, home=None, **options):
        return run([CONTROLLER, *words], env={"SSC_CONTROLLER_HOME": home or self.home}, **options)

    def refused(self, *words, **options):
        done = self.command(*words, check=False, **options)
        assert done.returncode != 0, done.said
        return done.stderr

    def init(self, *options):
        addresses = ",".join(self.addresses.values())
        self.command("init", "--etcd", ",".join(self.urls), "--address", addresses, *options)

    def invite(self, name, pool="general"):
        (file := self.folder / f"{name}.invitation").unlink(missing_ok=True)
        self.command("host", "add", name, file, "--pool", pool)
        return file

    def start(self, name):
        command = ["env", f"SSC_CONTROLLER_HOME={self.home}", str(CONTROLLER), "run", "--listen"]
        self.daemons[name].start([*command, self.addresses[name]], lambda: self.log(name))

    def log(self, name):
        return self.daemons[name].log.read_text()

    def leader(self):
        def leads(name):
            lines = self.log(name).splitlines() if self.daemons[name].pid() else []
            return lines.count("leading") > lines.count("no longer leading")

        return eventually("a leader", lambda: next(filter(leads, self.addresses), None), 30)

    def etcd(self, method, **fields):
        coded = {name: base64.b64encode(text.encode()).decode() for name, text in fields.items()}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.urls[-1]}/v3/kv/{method}", json.dumps(coded).encode()) as reply:
            return json.load(reply)

    def stored_programs(self):
        pairs = self.etcd("range", key="/ssc/programs/", range_end="/ssc/programs0").get("kvs", [])
        pairs = [[base64.b64decode(pair[part]) for part in ("key", "value")] for pair in pairs]
        return {
            key.decode().split("/")[-1]: {vm: at["host"] for vm, at in json.loads(value).items()}
            for key, value in pairs
        }


@contextlib.contextmanager
def control_plane(members=1):
    """Nothing runs yet."""
    with tempfile.TemporaryDirectory(prefix="ssc-test-") as folder:
        plane = Plane(Path(folder), members)
        try:
            yield plane
        finally:
            for daemon in plane.daemons.values():
                daemon.stop()
