"""What the build needs of the machine it runs on: namespaces and mmdebstrap."""

import os
import platform
import pwd
import shutil
import subprocess
import threading
from pathlib import Path

from cache import BuildError, Job

IS_ROOT = os.geteuid() == 0
_INSTALLING = threading.Lock()


def check() -> None:
    """Refuse at once, naming the remedy, where the build cannot work."""
    if platform.machine() != "x86_64":
        raise BuildError(f"SSC builds on x86-64 only, and this machine is {platform.machine()}")
    probe = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"]), "true"]
    result = subprocess.run(probe, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        remedy = (
            "in a container, add CAP_SYS_ADMIN"
            if IS_ROOT
            else "enable them (sysctl kernel.unprivileged_userns_clone=1 "
            "user.max_user_namespaces=1024), or run as root"
        )
        raise BuildError(f"the build needs namespaces ({result.stderr.strip()}): {remedy}")


def bootstrap(job: Job, tarball: Path, packages: list[str], *options: str) -> None:
    """Install a Debian 13 system into a tar file, from apt's default mirrors."""
    if not IS_ROOT:
        _check_subordinate_ids()
    with _INSTALLING:
        mmdebstrap = _mmdebstrap(job)
    command = [
        mmdebstrap,
        f"--mode={'root' if IS_ROOT else 'unshare'}",
        "--format=tar",
        "--variant=apt",
        "--skip=output/dev",
        f"--include={','.join(packages)}",
        *options,
        "trixie",
        "-",
    ]
    with tarball.open("wb") as stream:
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=stream, stderr=job.log)


def _mmdebstrap(job: Job) -> str:
    if found := shutil.which("mmdebstrap"):
        return found
    if not shutil.which("apt-get"):
        raise BuildError("the build needs Debian 12 or 13: apt-get is missing")
    if not IS_ROOT:
        raise BuildError("mmdebstrap is missing: as root, run `apt-get install mmdebstrap uidmap`")
    # One unreachable third-party repository fails the update but not the install.
    subprocess.run(["apt-get", "update"], check=False, stdout=job.log, stderr=job.log)
    job.run("apt-get", "install", "-y", "mmdebstrap", "debian-archive-keyring")
    return "mmdebstrap"


def _check_subordinate_ids() -> None:
    if not shutil.which("newuidmap"):
        raise BuildError("newuidmap is missing: as root, run `apt-get install mmdebstrap uidmap`")
    user = pwd.getpwuid(os.geteuid()).pw_name
    for table in Path("/etc/subuid"), Path("/etc/subgid"):
        lines = table.read_text().splitlines() if table.exists() else []
        if not any(line.split(":")[0] in (user, str(os.geteuid())) for line in lines):
            raise BuildError(
                f"{table} has no range for {user}: as root, run `usermod --add-subuids "
                f"200000-265535 --add-subgids 200000-265535 {user}`"
            )
