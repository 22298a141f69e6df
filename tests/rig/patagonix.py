"""A guest under sd:patagonix, and the unknown code that it is given to run."""

import re
import shutil
import tarfile

from rig.lab import BUILD, eventually

REWRITER = BUILD / "probe/rewriter"


def disk_of_samples(folder):
    """A disk that is a tar file."""
    changed = shutil.copy(REWRITER, folder / "changed")
    changed.write_bytes(REWRITER.read_bytes().replace(b"spare bytes", b"Spare bytes"))
    with tarfile.open(folder / "disk", "w") as disk:
        for file in (REWRITER, changed, BUILD / "probe/unlisted", BUILD / "modules/tamper.ko"):
            disk.add(file, file.name)
    return f"vdev=xvdb, access=ro, format=raw, target={folder / 'disk'}"


class Watched:
    """The VM `vm`, under the SD `patagonix`."""

    def __init__(self, alice, config):
        self.alice = alice
        self.alerts = alice.alerts_from_now()
        alice.ssc("create", "sd:patagonix", f"config={config}")

    def grant(self):
        self.alice.ssc("grant", "patagonix", "vm", "MONITOR", "KERN_MEM")

    def boot(self, ready, **settings):
        self.alice.create("vm", "-p", **settings)
        self.grant()
        self.alice.ssc("unpause", "vm")
        eventually("the boot", lambda: self.alerts() or ready in self.log(), 900)
        assert self.alerts() == []

    def log(self):
        return self.alice.ssc("dmesg", "vm").stdout

    def seen(self):
        return self.alice.json("sd", "call", "patagonix", "seen")

    def stops(self, shell, command, program, mode="user"):
        """The address at which `command` is stopped, before it prints "ran"."""
        self.alerts, before = self.alice.alerts_from_now(), len(self.log())
        shell.type(f"{command}; echo status:$?")
        [(sd, kind, vm, text)] = eventually("an alert", self.alerts)
        assert (sd, kind, vm) == ("patagonix", "unknown-code", "vm")
        match = re.match(rf"\d+ {program} reached unknown {mode} code at (\w+), .*paused", text)
        assert match, text
        assert self.alice.vms()["vm"]["state"] == "paused-by-sd"
        assert not re.search(r"ran\r|status:\d", self.log()[before:])

        def has_ended():
            self.alice.ssc("sd", "call", "patagonix", "resume", check=False)
            return re.search(r"status:\d", self.log()[before:])

        eventually("it to go on", has_ended)
        shell.expect("status:0")
        return match[1]

    def catches_each_kind(self, shell, insert, inserter):
        shell.run("cd /tmp; tar -xf /dev/xvdb; ./rewriter; ./rewriter itself")
        assert self.alerts() == []
        assert self.stops(shell, "./unlisted", "/tmp/unlisted") == "0x401000"
        for command in ("changed", "rewriter anonymous", "rewriter again"):
            address = self.stops(shell, f"./{command}", f"/tmp/{command.split()[0]}")
            assert address == re.findall(r"\nat (\w+)\nran", shell.seen)[-1]
        assert self.stops(shell, insert, inserter, "kernel").startswith("0xffffffffc")
