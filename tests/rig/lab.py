"""A lab, and root in its first host."""

import contextlib
import json
import mmap
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ssc_lab.disks import extents

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / "build"
GUEST = BUILD / "guest"
CLIENT = "198.51.100.254"
XEN_BIN = "/usr/lib/xen-4.20/bin"


def run(command, *, env=None, stdin="", check=True, timeout=400, cwd=None):
    """Output is always text. With `check`, a failure shows all of it."""
    done = subprocess.run(
        [str(word) for word in command],
        env=env,
        cwd=cwd,
        input=stdin if isinstance(stdin, bytes) else stdin.encode(),
        capture_output=True,
        timeout=timeout,
    )
    done.stdout, done.stderr = (b.decode(errors="replace") for b in (done.stdout, done.stderr))
    done.said = done.stdout + done.stderr
    assert not check or done.returncode == 0, f"{command} exited {done.returncode}:\n{done.said}"
    return done


def tool(name):
    """A program of the build root."""
    return ["sh", CHECKOUT / "tools/lab/from-root.sh", BUILD / "root", name]


def built(step):
    """The output of a build step that `make test` leaves out."""
    command = ["python3", "-B", "tools/build", "step", step]
    return Path(run(command, cwd=CHECKOUT, timeout=1800).stdout.strip())


def packaged(step, *command):
    """A command line for a program of a step that unpacks packages."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]
    return [*unshare, "sh", CHECKOUT / "tools/build/from-packages.sh", built(step), *command]


def eventually(what, probe, seconds=120):
    """Wait for something that happens by itself. Never for making a second attempt."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.3)
    return value


class Lab:
    def __init__(self, folder, *options):
        self.folder = folder
        self.h1 = folder / "h1"
        self.options = options
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SSC_")}
        path = f"{BUILD / 'bin'}:{os.environ['PATH']}"
        self.env = {**inherited, "SSC_LAB": str(folder), "PATH": path}

    def command(self, *words, **options):
        return run([BUILD / "bin/ssc-lab", *words], env=self.env, **options)

    @contextlib.contextmanager
    def in_background(self, *words):
        """Runs a command that ends by itself, and stops it early if the context ends first."""
        command = [BUILD / "bin/ssc-lab", *words]
        with subprocess.Popen(command, env=self.env, start_new_session=True) as process:
            try:
                yield
            finally:
                os.killpg(process.pid, signal.SIGTERM)

    def fetch(self, files, host="h1"):
        """Files of one folder go over the uplink, which is ten times as fast as ssh."""
        server = f'exec python3 -m http.server -b {CLIENT} 8000 -d "$0" >/dev/null 2>&1'
        urls = " ".join(f"{CLIENT}:8000/{file.name}" for file in files)
        with self.in_background("client", "--", "sh", "-c", server, files[0].parent):
            eventually("the server", lambda: self.http_status(f"{CLIENT}:8000") == 200)
            self.root(f"curl -sf --remote-name-all {urls} && sync", host)

    def up(self):
        self.command("up", *self.options, timeout=900)

    def kill(self):
        self.command("kill", "h1")

    def down(self):
        self.command("down", "--purge")

    @property
    def address(self):
        return json.loads(self.command("status", "--json").stdout)["hosts"][0]["address"]

    def is_off(self):
        return json.loads(self.command("status", "--json").stdout)["hosts"][0]["state"] == "off"

    def root(self, script, host="h1", **options):
        return self.command("ssh", host, "--", script, **options)

    def put(self, file, name=None, host="h1"):
        name = name or file.name
        self.root(f"cat >{name} && chmod +x {name}", host, stdin=file.read_bytes())

    def sscadm(self, words):
        return json.loads(self.root(f"sscadm {words} --json").stdout)

    def udom0_of(self, tenant):
        domains = self.sscadm("list")
        return next(d["domid"] for d in domains if (d["tenant"], d["role"]) == (tenant, "udom0"))

    def client(self, *words, **options):
        return self.command("client", "--", *words, **options)

    def http_status(self, address, path="/", seconds=20):
        """As the outside sees it. 0 is no answer."""
        curl = ["curl", "-s", "-m", seconds, "-o", "/dev/null", "-w", "%{http_code}"]
        return int(self.client(*curl, f"http://{address}{path}", check=False).stdout)

    def serial(self):
        return (self.h1 / "serial.log").read_text(errors="replace")

    def disk_holds(self, text):
        """It skips the holes, which are most of the file."""
        with (self.h1 / "disk.img").open("rb") as file:
            disk = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            return any(disk.find(text.encode(), *part) >= 0 for part in extents(file.fileno()))

    def holdings(self):
        script = (
            "./xen-probe overhead; xl list | awk 'NR > 1 { print $2 }'; "
            "xenstore-ls -f /local/domain/0 | grep -E '/(vbd|vif)/|/link/' | cut -d= -f1; "
            "losetup -l; ls /sys/class/net"
        )
        pages, *things = self.root(script).stdout.splitlines()
        return Holdings(int(pages), frozenset(things))

    def await_holdings(self, before, seconds=60):
        with contextlib.suppress(AssertionError):
            eventually("Sdom0 to let go", lambda: not self.holdings().changes(before), seconds)
        changes = self.holdings().changes(before)
        assert not changes, f"Sdom0's holdings differ in {changes}"


class RebuiltLab(Lab):
    """Made from a build folder that has another release, which its provider therefore signs."""

    def __init__(self, folder, image, sdom0, *options):
        super().__init__(folder / "lab", *options)
        build = folder / "build"
        (build / "host").mkdir(parents=True)
        for name in ("root", "qemu", "bin", "nas"):
            (build / name).symlink_to(BUILD / name)
        (build / "host/ssc.efi").symlink_to(image.resolve())
        (build / "host/sdom0.img").symlink_to(sdom0.resolve())
        self.env["SSC_BUILD"] = str(build)

    def command(self, *words, **options):
        program = ["python3", "-B", CHECKOUT / "tools/lab/ssc_lab"]
        return run([*program, *words], env=self.env, **options)


def ready(lab):
    lab.up()
    lab.put(BUILD / "probe/xen-probe")
    return lab


def running_lab(*options):
    with tempfile.TemporaryDirectory(prefix="ssc-test-") as folder:
        lab = Lab(Path(folder, "lab"), *options)
        try:
            yield ready(lab)
        finally:
            lab.down()


def chosen_lab(*options):
    """A new lab, unless SSC_TEST_LAB names one to keep."""
    if folder := os.environ.get("SSC_TEST_LAB"):
        yield ready(Lab(Path(folder), *options))
    else:
        yield from running_lab(*options)


class Holdings(NamedTuple):
    """All that a domain could leave behind, as far as Sdom0 can tell.

    Free memory would mislead: domB and Udom0 give up pages of their own to map rings.
    """

    xen_pages: int
    things: frozenset

    # Xen's heap and caches move by about ten pages.
    SLACK = 64

    def changes(self, before):
        grown = self.xen_pages - before.xen_pages
        memory = {f"{grown} of Xen's pages"} if abs(grown) > self.SLACK else set()
        return memory | (self.things ^ before.things)


def outcomes(probe_output):
    """What `xen-probe calls` printed, as a mapping from each call to `ok` or an errno."""
    pairs = (line.split() for line in probe_output.splitlines())
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2}
