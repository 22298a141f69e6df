"""A tenant at its own machine, and its guests' consoles."""

import json
import os
import re
import secrets
import select
import subprocess
import time

from rig.lab import BUILD, GUEST, eventually, run

BUSYBOX = {
    "type": "pvh",
    "kernel": str(GUEST / "vmlinuz"),
    "ramdisk": str(GUEST / "initrd"),
    "cmdline": "console=hvc0 quiet",
    "memory": 192,
}


def write_config(file, **settings):
    """A BusyBox guest, unless `settings` say otherwise. None takes a key away."""
    merged = {**BUSYBOX, **settings}
    file.write_text("".join(f"{k} = {v!r}\n" for k, v in merged.items() if v is not None))
    return file


class Tenant:
    def __init__(self, lab, name, home=None):
        self.name = name
        self.home = home or lab.folder / "tenants" / name
        self.lab = lab
        self.env = {**lab.env, "SSC_HOME": str(self.home)}
        self.consoles = []

    def ssc(self, *words, **options):
        return run([BUILD / "bin/ssc", *words], env=self.env, **options)

    def refused(self, *words):
        """The error of a command that must fail."""
        done = self.ssc(*words, check=False)
        assert done.returncode == 1, f"ssc {words} exited {done.returncode}:\n{done.said}"
        return done.stderr

    def json(self, *words):
        return json.loads(self.ssc(*words, "--json").stdout)

    def login(self):
        return self.ssc("login", self.lab.address)

    def vms(self, *options):
        return {vm["name"]: vm for vm in self.json("list", *options)}

    def config(self, name, **settings):
        return write_config(self.home.parent / f"{self.name}-{name}.cfg", name=name, **settings)

    def create(self, name, *options, **settings):
        return self.ssc("create", self.config(name, **settings), *options)

    def create_sd(self, name, image, **settings):
        bare = dict.fromkeys(BUSYBOX)
        return self.create(name, **{**bare, "role": "sd", "image": str(image), **settings})

    def boot(self, name, **settings):
        self.create(name, **settings)
        return self.shell(name)

    def shell(self, name, prompt="guest# "):
        command = [BUILD / "bin/ssc", "console", name]
        self.consoles.append(Console(command, self.env))
        self.consoles[-1].expect(prompt)
        return self.consoles[-1]

    def agree(self, mtsd, database=None, host="h1"):
        """The operator offers it, and the tenant reads the offer and accepts."""
        if database:
            self.lab.put(database, host=host)
        option = f"--database {database.name}" if database else ""
        self.lab.root(f"sscadm mtsd offer {self.name} mtsd:{mtsd} {option}", host)
        self.ssc("mtsd", "offers")
        self.ssc("mtsd", "accept", mtsd)

    def alerts_from_now(self):
        """A function that gives the SD, kind, VM and text of each alert since this call."""
        since = max(
            (record.get("seq") or record["last"] for record in self.json("alerts")), default=0
        )
        fields = ("sd", "kind", "vm", "text")
        return lambda: [tuple(map(a.get, fields)) for a in self.json("alerts", "--since", since)]

    def holdings_at_rest(self):
        """`Lab.holdings` with the tenant's bridge, which comes with its first vif and stays."""
        self.create("first", "-p", vif=[""])
        self.ssc("destroy", "first")
        eventually("Sdom0 to let go", lambda: "vif" not in str(self.lab.holdings().things))
        return self.lab.holdings()

    def storage(self):
        """The folder in which Sdom0 keeps this tenant's files."""
        (tenant,) = (t for t in self.lab.sscadm("tenant list") if t["name"] == self.name)
        return f"/var/lib/ssc/storage/{tenant['id']}"

    def volume_file(self, name):
        """Its path in Sdom0."""
        return f"{self.storage()}/volumes/{name}"

    def delete_volumes(self):
        for volume in self.json("volume", "list"):
            self.ssc("volume", "delete", volume["name"])

    def delete_checkpoints(self):
        for vm in {checkpoint["vm"] for checkpoint in self.json("checkpoint", "list")}:
            self.ssc("checkpoint", "delete", vm)

    def await_death(self, name):
        eventually(f"{name} to die", lambda: self.vms("--all")[name]["state"] == "dead")
        return self.vms("--all")[name]

    def destroy_all(self, keep=()):
        for name in self.vms("--all").keys() - set(keep):
            if not name.endswith("-vtpm") or name in self.vms("--all"):  # It goes with its VM.
                self.ssc("destroy", name)
        for console in [c for c in self.consoles if c.name not in keep]:
            console.close()
            self.consoles.remove(console)


class Console:
    """A guest's shell, through a console program on pipes."""

    def __init__(self, command, env):
        self.name = command[-1]
        self.seen = ""
        self._unread = 0
        self._start = lambda: subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._process = self._start()

    def reattach(self):
        self.close()
        self._process = self._start()

    def await_end(self):
        self._process.wait(60)

    def expect(self, pattern, seconds=400):
        deadline = time.monotonic() + seconds
        while not (match := re.compile(pattern, re.DOTALL).search(self.seen, self._unread)):
            left = max(0, deadline - time.monotonic())
            ready = select.select([self._process.stdout], [], [], left)[0]
            more = os.read(self._process.stdout.fileno(), 65536) if ready else b""
            assert more, f"{self.name} never printed {pattern!r}:\n{self.seen[-3000:]}"
            self.seen += more.decode(errors="replace").replace("\r", "")
        self._unread = match.end()
        return match

    def type(self, line):
        self.press(f"{line}\n")

    def press(self, keys):
        self._process.stdin.write(keys.encode())

    def attempt(self, command):
        """Its exit status and output. The quotes keep the echo from matching the marks."""
        mark = secrets.token_hex(4)
        self.type(f'echo "<"{mark}; {command}; echo {mark}">"$?')
        match = self.expect(rf"<{mark}\n(.*?){mark}>(\d+)\n")
        return int(match[2]), match[1].strip()

    def run(self, command):
        status, output = self.attempt(command)
        assert status == 0, f"`{command}` exited {status} in {self.name}:\n{output}"
        return output

    def address(self):
        # The pipe also keeps Debian's `ip` from colouring it.
        line = self.run("until ip -4 address show scope global | grep inet; do sleep 0.2; done")
        return re.search(r"inet ([\d.]+)", line)[1]

    def close(self):
        with self._process:
            self._process.kill()
