"""The files of a release, in build/dist/."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import images
from buildroot import package_step, script_step
from cache import CHECKOUT, BuildError, remove
from product import IMAGE, PROBE, PROGRAMS, RELEASE, SD_PACKAGES, SDOM0
from upstream import KERNEL, LINUX_SOURCE, QEMU, QEMU_SOURCE, XEN_SOURCE

DIST = CHECKOUT / "build/dist"
_DEB = ("tools/dist/deb.sh", "tools/dist/copyright", "Cargo.toml")

HOST_IMAGE = script_step(
    "host-image", "the host's disk image", "tools/dist/host-image.sh", needs=(IMAGE, SDOM0)
)
_PACKAGES = script_step(
    "packages",
    "the Debian packages",
    "tools/dist/packages.sh",
    *(*_DEB, "tools/dist/control/*", "tools/dist/*.service", "tools/sdom0/files/**/*"),
    *("README.md", "docs/*"),
    needs=(PROGRAMS, RELEASE, KERNEL),
)
_LAB_PACKAGE = script_step(
    "lab-package",
    "the package ssc-lab",
    "tools/dist/lab-package.sh",
    *(*_DEB, "tools/dist/control/ssc-lab", "examples/**/*"),
    *("tools/lab/ssc_lab/*.py", "tools/lab/from-root.sh"),
    needs=(
        *(KERNEL, QEMU, images.GUEST, images.NAS, images.STOCK, PROBE, IMAGE, HOST_IMAGE),
        package_step("dist-tools", "the makers of ssc-lab's manual", "tools/dist/packages.txt"),
    ),
)
_COMPONENTS = script_step(
    "components",
    "the list of components",
    "tools/dist/components.sh",
    *("tools/dist/components.py", "Cargo.lock"),
    needs=(
        *(XEN_SOURCE, LINUX_SOURCE, QEMU_SOURCE, KERNEL),
        *(SD_PACKAGES, images.SDOM0_DEBIAN, images.GUEST_DEBIAN, images.NAS_PACKAGES),
    ),
)


def make() -> None:
    """build/dist/ appears only once it is whole."""
    outputs = [step.build() for step in (HOST_IMAGE, _PACKAGES, _LAB_PACKAGE, _COMPONENTS)]
    remove(draft := DIST.with_suffix(".new"))
    shutil.copytree(RELEASE.build(), draft / "images")
    for file in [IMAGE.build() / "ssc.efi", *(it for out in outputs for it in out.iterdir())]:
        shutil.copy(file, draft)
    _sign(draft)
    sums = []
    for file in sorted(it for it in draft.rglob("*") if it.is_file()):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        sums.append(f"{digest}  {file.relative_to(draft)}\n")
    (draft / "SHA256SUMS").write_text("".join(sums))
    remove(DIST)
    draft.rename(DIST)
    print(f"The release is in {DIST}.", file=sys.stderr)


def _sign(folder: Path) -> None:
    """A real provider's key signs only if it is named."""
    named = os.environ.get("SSC_PROVIDER_HOME")
    home = Path(named or CHECKOUT / "build/provider")

    def provider(*words: str | Path) -> str:
        command = [PROGRAMS.build() / "ssc-provider", *words]
        env = {"SSC_PROVIDER_HOME": str(home)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BuildError(f"cannot sign the release: {done.stderr.strip()}")
        return done.stdout

    if not named and not home.exists():
        provider("init", "--name", "build")
    provider("sign-release", folder / "ssc.efi")
    provider("export-trust", folder / "reference-values.trust")
    (folder / "reference-values.txt").write_text(provider("measure", folder / "ssc.efi"))
    hint = "" if named else "; set SSC_PROVIDER_HOME to use your own"
    print(f"Signed by the provider in {home}{hint}.", file=sys.stderr)
