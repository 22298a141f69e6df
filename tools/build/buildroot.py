"""The Debian 13 root in which everything is compiled, and the way into it."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import machine
from cache import CACHE, CHECKOUT, Job, Step

MOUNT_POINTS = ("src", "in", "out", "cargo", "target", "dev")
# The machine's own way to its package registries.
NETWORK_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt")
NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "PIP_INDEX_URL")


def package_list(file: str) -> list[str]:
    lines = (CHECKOUT / file).read_text().splitlines()
    return [word for line in lines for word in line.partition("#")[0].split()]


def _make_root(job: Job) -> None:
    tarball = job.scratch / "root.tar"
    machine.bootstrap(job, tarball, package_list("tools/build/packages.txt"))
    job.run("tar", "--no-same-owner", "-xf", tarball, "-C", job.out)
    for name in MOUNT_POINTS:
        (job.out / name).mkdir(exist_ok=True)
    # Each needs a plain file to be mounted over.
    for name in NETWORK_FILES:
        file = job.out / name.lstrip("/")
        if file.is_symlink():
            file.unlink()
        file.touch()


ROOT = Step("root", "the Debian 13 build root", _make_root, ("tools/build/packages.txt",))


def enter(scratch: Path, mounts: dict[str, Path], *command: str) -> list[str]:
    """A command line that runs `command` in the build root, in the checkout at /src."""
    # Cargo trusts modification times, so two checkouts must not share its work.
    target = CACHE / "target" / hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:16]
    shared = {"/cargo": CACHE / "cargo", "/target": target}
    for folder in shared.values():
        folder.mkdir(parents=True, exist_ok=True)
    network = {name: Path(name) for name in NETWORK_FILES if Path(name).exists()}
    binds = {"/src": CHECKOUT, "/tmp": scratch, **shared, **network, **mounts}
    environment = {
        **{name: os.environ[name] for name in NETWORK_VARIABLES if name in os.environ},
        "PATH": "/usr/sbin:/usr/bin",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TAR_OPTIONS": "--no-same-owner",
        "CARGO_HOME": "/cargo",
        "CARGO_TARGET_DIR": "/target",
        # Static programs run alike in an initramfs, in Sdom0 and on an older Debian.
        "CARGO_BUILD_TARGET": "x86_64-unknown-linux-gnu",
        "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS": "-C target-feature=+crt-static",
        "OPENSSL_STATIC": "1",
        "ZSTD_SYS_USE_PKG_CONFIG": "1",
        "PKG_CONFIG_ALL_STATIC": "1",
    }
    return [
        *("unshare", "--mount", *([] if machine.IS_ROOT else ["--map-root-user"])),
        *("env", "-i", *(f"{name}={value}" for name, value in environment.items())),
        *("sh", str(CHECKOUT / "tools/build/enter.sh"), str(ROOT.build())),
        *(word for inside, outside in binds.items() for word in (str(outside), inside)),
        *("--", *command),
    ]


@contextlib.contextmanager
def entered(*command: str, needs: tuple[Step, ...] = ()) -> Iterator[list[str]]:
    """As `enter`, for a command that is no step: its /tmp lasts as long as the context."""
    (CACHE / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE / "tmp") as scratch:
        yield enter(Path(scratch), {f"/in/{need.name}": need.build() for need in needs}, *command)


def call(*words: str, needs: tuple[Step, ...] = ()) -> int:
    with entered(*words, needs=needs) as command:
        return subprocess.call(command)


def script_step(
    name: str, title: str, script: str, *sources: str, needs: tuple[Step, ...] = ()
) -> Step:
    """A step that runs `script` (with any arguments) in the build root.

    The script finds each need at /in/NAME, starts in /src, and writes to /out and /tmp.
    """
    path, *arguments = script.split()

    def action(job: Job) -> None:
        inputs = {f"/in/{need}": out for need, out in job.needs.items() if need != ROOT.name}
        mounts = {"/out": job.out, **inputs}
        job.run(*enter(job.scratch, mounts, "bash", "-euo", "pipefail", path, *arguments))

    return Step(name, title, action, (path, *sources), (ROOT, *needs), script)


def package_step(name: str, title: str, lists: str) -> Step:
    """A step that unpacks the packages in each file that `lists` matches, and runs none."""
    files = sorted(str(file.relative_to(CHECKOUT)) for file in CHECKOUT.glob(lists))
    script = " ".join(["tools/build/fetch-packages.sh", *files])
    return script_step(name, title, script, lists, "tools/build/apt.sh")


def debian_step(name: str, title: str, packages: str, *options: str) -> Step:
    """A step that installs the packages listed in a file into root.tar."""

    def action(job: Job) -> None:
        machine.bootstrap(job, job.out / "root.tar", package_list(packages), *options)

    return Step(name, title, action, (packages,), salt=repr(options))
