"""Writes /out/components.tsv: what is in the release, at which version, and under which licence."""

import csv
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Its name, version and licences.
Component = tuple[str, str, str]

# Of the build root's packages, those whose code ends up in an image.
LINKED = re.compile(
    r"lib(c6|ssl|zstd|lzma|xen|std-rust|gcc-\d+)-dev|busybox-static|grub-xen-(bin|host)"
)
# Debian source packages, by the step that fetches each.
SOURCES = {
    "xen-source": ("Xen and xenstored, patched", "GPL-2.0-only, LGPL-2.1-only, MIT"),
    "linux-source": ("the kernels of domB, Udom0 and, patched, the SDs", "GPL-2.0-only"),
    "qemu-source": ("ssc-lab, patched", "GPL-2.0-only"),
}


def licences(root: Path, package: str) -> str:
    """All that its copyright file names, for any of its source files."""
    file = root / "usr/share/doc" / package / "copyright"
    text = file.read_text(errors="replace") if file.exists() else ""
    names = re.findall(r"^License: *(\S.*)", text, re.MULTILINE)
    names = names or re.findall(r"common-licenses/([\w.-]*\w)", text)
    return ", ".join(dict.fromkeys(map(str.strip, names))) or "see its copyright file in Debian"


def debian(root: Path) -> Iterator[Component]:
    status = (root / "var/lib/dpkg/status").read_text()
    for name, version in re.findall(r"(?ms)^Package: (\S+)$.*?^Version: (\S+)$", status):
        yield name, version, licences(root, name)


def debian_tar(step: str) -> Iterator[Component]:
    with tempfile.TemporaryDirectory() as root:
        members = ["./var/lib/dpkg/status", "./usr/share/doc"]
        subprocess.run(["tar", "-xf", f"/in/{step}/root.tar", "-C", root, *members], check=True)
        yield from debian(Path(root))


def crates() -> Iterator[Component]:
    """Ours, and those that they link."""
    tree = ["cargo", "tree", "--locked", "--workspace", "--exclude", "ssc-fuzz", "--prefix=none"]
    listed = subprocess.check_output([*tree, "--edges=normal,no-proc-macro"], text=True)
    linked = set(re.findall(r"^(\S+) v(\S+)", listed, re.MULTILINE))
    metadata = ["cargo", "metadata", "--locked", "--format-version=1"]
    platform = "--filter-platform=x86_64-unknown-linux-gnu"
    for crate in json.loads(subprocess.check_output([*metadata, platform]))["packages"]:
        if (crate["name"], crate["version"]) in linked:
            yield crate["name"], crate["version"], crate["license"]


def parts() -> Iterator[tuple[str, Iterator[Component]]]:
    for step, (part, licence) in SOURCES.items():
        folder = Path("/in", step)
        note = folder / "source"
        file = note.read_text().strip() if note.exists() else min(folder.iterdir()).name
        version = re.sub(r"(_all\.deb|(\.debian|\.orig)?\.tar.*)$", "", file).rpartition("_")[2]
        yield part, iter([(step.removesuffix("-source"), version, licence)])
    kernel = Path("/in/kernel/version").read_text().strip()
    yield "Sdom0's kernel and modules", iter([("linux-image", kernel, "GPL-2.0-only")])
    yield "the Rust programs", crates()
    yield "linked or copied in", (it for it in debian(Path("/")) if LINKED.fullmatch(it[0]))
    yield "the SD images, in part", debian(Path("/in/sd-packages"))
    yield "Sdom0", debian_tar("sdom0-debian")
    yield "ssc-lab's sample guest", debian_tar("guest-debian")
    yield "ssc-lab's file server, in part", debian(Path("/in/nas-packages"))


def main() -> None:
    with Path("/out/components.tsv").open("w") as file:
        table = csv.writer(file, "excel-tab", lineterminator="\n")
        table.writerow(["name", "version", "licence", "used in"])
        for part, components in parts():
            table.writerows([*component, part] for component in sorted(components))


main()
