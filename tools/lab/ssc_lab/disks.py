"""A host's disks: Sdom0's root, made once, and the EFI partition, packed at each start."""

import errno
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ssc_lab.build import Build
from ssc_lab.errors import LabError, run

MIB = 1 << 20
EFI_IMAGE = "EFI/BOOT/BOOTX64.EFI"
_ROOT_OFFSET = MIB
_ESP_TYPE = "C12A7328-F81F-11D2-BA4B-00A0C93EC93B"


def make_root_disk(build: Build, whole: Path | None, disk: Path, files: dict[str, str]) -> None:
    """A copy of a `whole` disk or of the build's, with `files` added to its `ssc-root`."""
    image = whole or build.root_image()
    if whole or image.suffix == ".qcow2":
        run(f"copy {image}", [*build.tool("qemu-img"), "convert", "-O", "raw", image, disk])
    else:
        _partition(build, image, disk)
    _add_files(build, disk, files)


def copy_efi_image(build: Build, disk: Path, to: Path) -> None:
    esp = f"{disk.name}@@{_offset(build, disk, 'type', _ESP_TYPE)}"
    command = [*build.tool("mcopy"), "-n", "-i", esp, f"::{EFI_IMAGE}", str(to)]
    run(f"read {EFI_IMAGE} from the host image", command, cwd=disk.parent, env=_for_fat(build))


def _offset(build: Build, disk: Path, field: str, value: str) -> int:
    sfdisk = [*build.tool("sfdisk"), "--json", disk.name]
    table = json.loads(run("read the host image's partitions", sfdisk, cwd=disk.parent))
    for partition in table["partitiontable"].get("partitions", []):
        if partition.get(field) == value:
            return int(partition["start"]) * 512
    raise LabError(f"the host image has no partition of {field} {value}: give one from `make dist`")


def _partition(build: Build, image: Path, disk: Path) -> None:
    size = image.stat().st_size
    with disk.open("wb") as target:
        target.truncate(_ROOT_OFFSET + size + MIB)
        _copy_data(image, target.fileno(), _ROOT_OFFSET)
    table = f"label: gpt\nstart={_ROOT_OFFSET // 512}, size={size // 512}, name=ssc-root\n"
    sfdisk = [*build.tool("sfdisk"), "--no-reread", "--no-tell-kernel", "--wipe=never", disk.name]
    run("partition a host's disk", sfdisk, stdin=table, cwd=disk.parent)


def extents(file: int) -> Iterator[tuple[int, int]]:
    """The start and end of each part of a file that is no hole."""
    end = 0
    while True:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(file, start, os.SEEK_HOLE)
        yield start, end


def _copy_data(image: Path, target: int, offset: int) -> None:
    with image.open("rb") as stream:
        for position, end in extents(stream.fileno()):
            os.lseek(target, offset + position, os.SEEK_SET)
            while position < end:
                position += os.sendfile(target, stream.fileno(), position, end - position)


def _add_files(build: Build, disk: Path, files: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory(dir=disk.parent) as scratch:
        commands = []
        for number, (path, text) in enumerate(files.items()):
            source = Path(scratch, str(number))
            source.write_text(text)
            source.chmod(0o600 if path.endswith("_key") else 0o644)
            commands += [
                f"mkdir {os.path.dirname(path)}",
                f"rm {path}",
                f"write {number} {path}",
                f"dump {path} {number}.back",
            ]
        root = f"../{disk.name}?offset={_offset(build, disk, 'name', 'ssc-root')}"
        debugfs = [*build.tool("debugfs"), "-w", "-f", "-", root]
        run("write to a host's disk", debugfs, stdin="\n".join(commands), cwd=Path(scratch))
        # debugfs exits 0 whatever happens, which suits `mkdir` and `rm` above but not `write`.
        for number, (path, text) in enumerate(files.items()):
            written = Path(scratch, f"{number}.back")
            if not written.exists() or written.read_text() != text:
                raise LabError(f"cannot write {path} to {disk}: check the free space there")


def pack_esp(build: Build, folder: Path, disk: Path) -> None:
    content = sum(file.stat().st_size for file in folder.rglob("*"))
    with disk.open("wb") as target:
        target.truncate((content // MIB + 64) * MIB)
    commands = [[*build.tool("mkfs.fat"), "--invariant", "-n", "ESP", disk.name]]
    if entries := sorted(map(str, folder.iterdir())):
        commands.append([*build.tool("mcopy"), "-s", "-i", disk.name, *entries, "::"])
    for command in commands:
        run(f"pack {folder}", command, cwd=disk.parent, env=_for_fat(build))


def _for_fat(build: Build) -> dict[str, str]:
    """Its code page comes from a plug-in of the C library, which must be of the same version."""
    return {**os.environ, "GCONV_PATH": str(build.file("root") / "usr/lib/x86_64-linux-gnu/gconv")}
