"""The same steps on SSC and on stock Xen. `xl` is typed into a shell that is open already."""

import contextlib
import json
import os
import re
import tempfile
import time
from pathlib import Path

from rig.lab import BUILD, eventually, run, tool
from rig.tenant import BUSYBOX, Console, Tenant, write_config

MIGRATION_PORT = 8002


def seconds(work, *arguments):
    started = time.monotonic()
    work(*arguments)
    return time.monotonic() - started


def spread_cpus(lab):
    """Gives each of a host's two CPUs a core. If both get the same, Xen spins on its locks."""
    pid = (lab.h1 / "qemu.pid").read_text().split()[0]

    def user_time(thread):
        return int((thread / "stat").read_text().rpartition(")")[2].split()[11])

    busiest = sorted(Path(f"/proc/{pid}/task").iterdir(), key=user_time)[-2:]
    for thread, core in zip(busiest, sorted(os.sched_getaffinity(0)), strict=False):
        os.sched_setaffinity(int(thread.name), {core})


class Side:
    def __init__(self, lab):
        self.lab = lab
        self.hosts = [
            h["name"] for h in json.loads(lab.command("status", "--json").stdout)["hosts"]
        ]
        self.is_profiled, self.profiles = False, {}
        if len(self.hosts) == 1:
            spread_cpus(lab)

    def terminal(self, host):
        shell = """script -qc "PS1='dom0> ' sh" /dev/null"""
        terminal = Console([BUILD / "bin/ssc-lab", "ssh", host, "--", shell], self.lab.env)
        terminal.expect("dom0> ")
        return terminal

    def cpu_seconds(self):
        """By host and domid."""
        listed = {host: self.lab.root("xl list", host).stdout for host in self.hosts}
        rows = [(host, line.split()) for host in listed for line in listed[host].splitlines()[1:]]
        return {(host, int(row[-5])): float(row[-1]) for host, row in rows}

    @contextlib.contextmanager
    def profiled(self, name):
        """In the last run, notes the CPU time that each kind of domain takes meanwhile."""
        if not self.is_profiled:
            yield
            return
        before, started = self.cpu_seconds(), time.monotonic()
        yield
        profile = {"elapsed": time.monotonic() - started}
        after, roles = self.cpu_seconds(), self.roles()
        for (host, domid), spent in after.items():
            role = roles.get((host, domid), "udomu" if domid else "dom0")
            role = role if len(self.hosts) == 1 else f"{host} {role}"
            profile[role] = profile.get(role, 0) + spent - before.get((host, domid), 0)
        self.profiles[name] = {role: round(spent, 1) for role, spent in profile.items()}

    def timed(self, name, work, *arguments):
        with self.profiled(name):
            return {name: seconds(work, *arguments)}


class Ssc(Side):
    def __init__(self, lab):
        super().__init__(lab)
        self.tenant = Tenant(lab, "alice")
        self.tenant.ssc("login", "h1")
        self.folder = lab.folder

    def roles(self):
        listed = {host: self.lab.root("sscadm list --json", host).stdout for host in self.hosts}
        return {(h, it["domid"]): it["role"] for h in listed for it in json.loads(listed[h])}

    def starter(self, name, **settings):
        """A function that creates a VM, and returns its console."""
        command = [BUILD / "bin/ssc", "create", self.tenant.config(name, **settings), "-c"]

        def start():
            console = Console(command, self.tenant.env)
            console.name = name
            self.tenant.consoles.append(console)
            return console

        return start

    def boot(self, name, **settings):
        shell = self.tenant.boot(name, **settings)
        shell.ip = shell.address() if settings.get("vif") else None
        return shell

    def shell(self, name):
        return self.tenant.shell(name, prompt="")

    def save(self, name):
        self.tenant.ssc("save", name, self.folder / "saved", timeout=1800)

    def restore(self):
        self.tenant.ssc("restore", self.folder / "saved")

    def discard_save(self):
        (self.folder / "saved").unlink()

    def migrate(self, name, host):
        self.tenant.ssc("migrate", name, host, timeout=1800)

    def clear(self):
        self.tenant.destroy_all()


class Stock(Side):
    def __init__(self, lab, files):
        super().__init__(lab)
        self.host, self.consoles = "h1", []
        self.dom0 = {host: self.terminal(host) for host in self.hosts}
        for host, dom0 in self.dom0.items():
            lab.fetch([files / "tools.tar"], host)
            dom0.run("tar -xf tools.tar -C / --skip-old-files --keep-directory-symlink")
            if len(self.hosts) > 1:
                listen = f"TCP-LISTEN:{MIGRATION_PORT},fork,reuseaddr,nodelay"
                dom0.run(f"(setsid socat {listen} EXEC:'xl migrate-receive',nofork 2>/dev/null &)")

    def root(self, command):
        return self.dom0[self.host].run(command)

    def roles(self):
        return {}

    def unpack(self, image, folder):
        """The files of one of the release's SDs, so that dom0 can run the same service."""
        with tempfile.TemporaryDirectory() as scratch:
            run([*tool("bsdtar"), "-cf", Path(scratch, "sd.tar"), f"@{BUILD / 'release' / image}"])
            self.lab.fetch([Path(scratch, "sd.tar")])
        self.root(f"mkdir -p {folder} && tar -xf sd.tar -C {folder}")

    def path_of(self, file):
        """Where h1 has a copy of a build step's file."""
        file = Path(file).resolve()
        path = f"/root/{file.parent.name}-{file.name}"
        if self.dom0["h1"].attempt(f"test -e {path}")[0]:
            self.lab.fetch([file])
            self.dom0["h1"].run(f"mv {file.name} {path}")
        return path

    def starter(self, name, **settings):
        images = {key: self.path_of({**BUSYBOX, **settings}[key]) for key in ("kernel", "ramdisk")}
        # As on SSC. On the emulator's CPU, xl's default makes each reading of the clock an exit.
        settings |= {**images, "tsc_mode": "native"}
        config = write_config(self.lab.folder / "vm.cfg", name=name, **settings)
        self.lab.put(config, f"{name}.cfg")
        self.consoles.append(terminal := self.terminal("h1"))
        self.host = "h1"

        def start():
            terminal.type(f"exec xl create -q -c {name}.cfg")
            return terminal

        return start

    def boot(self, name, **settings):
        shell = self.starter(name, **settings)()
        shell.expect("guest# ")
        shell.ip = f"192.0.2.{len(self.consoles)}" if settings.get("vif") else None
        if shell.ip:
            shell.run(f"killall udhcpc; ip address add {shell.ip}/24 dev eth0")
            shell.run("ip route add default dev eth0")
        return shell

    def shell(self, name):
        self.consoles.append(terminal := self.terminal(self.host))
        terminal.type(f"exec xl console {name}")
        eventually(
            "xenconsole", lambda: self.dom0[self.host].attempt("pgrep -x xenconsole")[0] == 0
        )
        return terminal

    def save(self, name):
        self.root(f"xl save {name} saved")

    def restore(self):
        self.root("xl restore saved")

    def discard_save(self):
        self.root("rm saved")

    def migrate(self, name, host):
        peer = f"TCP:198.51.100.{host[1:]}:{MIGRATION_PORT},nodelay"
        self.root(f"xl migrate -s '' {name} 'socat -b 262144 - {peer}'")
        self.host = host

    def clear(self):
        for dom0 in self.dom0.values():
            for name in re.findall(r"^(\S+) +[1-9]\d* ", dom0.run("xl list"), re.MULTILINE):
                dom0.run(f"xl destroy {name}")
        while self.consoles:
            self.consoles.pop().close()
        self.lab.client("ip", "neighbour", "flush", "all")
