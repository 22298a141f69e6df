"""The steps that make SSC itself, and their layout in build/."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import images
from buildroot import ROOT, package_step, script_step
from cache import CHECKOUT, Step, build_all
from upstream import KERNEL, QEMU, SERVICE_KERNEL, SMALL_KERNEL, XEN_SOURCE

_UNPACK = "tools/build/unpack-source.sh"
_PACK = "tools/build/pack-initramfs.sh"

XEN = script_step(
    "xen",
    "Xen and its policy, about 2 minutes",
    "xen/build.sh",
    *("xen/ssc.config", "xen/ssc/*", "xen/include/**/*", "xen/patches/0*", "flask-policy/*"),
    _UNPACK,
    needs=(XEN_SOURCE,),
)
XENSTORED = script_step(
    "xenstored",
    "xenstored",
    "domB/build-xenstored.sh",
    "xen/patches/1*",
    _UNPACK,
    needs=(XEN_SOURCE,),
)
PROGRAMS = script_step(
    "programs",
    "the Rust programs, about 4 minutes at first",
    "tools/build/programs.sh",
    *("Cargo.*", "xen/include/public/*", "tools/crates/xen/build.rs"),
    *(
        f"{top}/**/{files}"
        for top in ("domB", "migration", "sd-images", "tools", "udom0-image")
        for files in ("src/**/*", "Cargo.toml")
    ),
)
SD_PACKAGES = package_step(
    "sd-packages", "Debian's programs for the SDs", "sd-images/*/packages.txt"
)
RELEASE = script_step(
    "release",
    "the images of Udom0 and the SDs",
    "udom0-image/build.sh",
    *("sd-images/build.sh", "sd-images/*/manifest.sh", "sd-images/*/files/**/*"),
    *("sd-images/agent/sd-bridge", "tools/build/copy-programs.sh", _PACK),
    needs=(PROGRAMS, SMALL_KERNEL, SERVICE_KERNEL, SD_PACKAGES, images.GRUB),
)
DOMB = script_step(
    "domb",
    "domB's image",
    "domB/build.sh",
    _PACK,
    needs=(PROGRAMS, XENSTORED, RELEASE),
)
IMAGE = script_step(
    "image",
    "the unified EFI image",
    "tools/boot/build.sh",
    *("tools/boot/xen.cfg", "tools/sdom0/unify.sh", "tools/build/copy-modules.sh", _PACK),
    needs=(XEN, PROGRAMS, KERNEL, SMALL_KERNEL, DOMB),
)
SDOM0 = images.sdom0(PROGRAMS, RELEASE)
PROBE = script_step(
    "probe", "the probe", "tests/probe/build.sh", "tests/probe/*.[chS]", "xen/include/public/*"
)
_ETCD = package_step("etcd", "etcd, for the lab", "tools/lab/etcd-packages.txt")

_COMMANDS = ("ssc", "sscadm", "ssc-provider", "ssc-controller")
# A path in build/, the step that makes it, and its name in that step's output.
Link = tuple[str, Step, str]
LINKS: tuple[Link, ...] = (
    ("root", ROOT, ""),
    ("qemu", QEMU, ""),
    ("xen", XEN, ""),
    *((f"bin/{name}", PROGRAMS, name) for name in _COMMANDS),
    ("release", RELEASE, ""),
    ("host/ssc.efi", IMAGE, "ssc.efi"),
    ("host/stock.efi", images.STOCK, "stock.efi"),
    ("host/sdom0.img", SDOM0, "sdom0.img"),
    ("guest", images.GUEST, ""),
    ("nas", images.NAS, ""),
    ("etcd", _ETCD, "usr/bin/etcd"),
    ("probe", PROBE, ""),
)


def link(links: Sequence[Link]) -> None:
    """Build each step, and make its path in build/ point at it."""
    outputs = build_all([step for _, step, _ in links])
    for (path, _, name), output in zip(links, outputs, strict=True):
        target, place = output / name, CHECKOUT / "build" / path
        if not place.is_symlink() or place.readlink() != target:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)
            place.symlink_to(target)


def install() -> None:
    link(LINKS)
    build = CHECKOUT / "build"
    from_root = [CHECKOUT / "tools/lab/from-root.sh", build / "root"]
    for program in ("qemu-img", "debugfs"):
        _launcher(build / "bin" / program, "sh", *from_root, program)
    lab = CHECKOUT / "tools/lab/ssc_lab"
    _launcher(build / "bin/ssc-lab", "env", f"SSC_BUILD={build}", "python3", "-B", lab)


def _launcher(path: Path, *command: str | Path) -> None:
    text = f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n'
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
        path.chmod(0o755)
