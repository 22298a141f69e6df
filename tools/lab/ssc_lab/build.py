"""The build folder, from which the lab takes its images and programs."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from ssc_lab.errors import LabError

_LAB_SOURCE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Build:
    folder: Path

    @classmethod
    def from_environment(cls) -> "Build":
        return cls(Path(os.environ.get("SSC_BUILD") or _LAB_SOURCE.parents[1] / "build").resolve())

    def file(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists():
            raise LabError(f"{path} is missing: run `make`")
        return path

    def efi_image(self, stock: bool) -> Path:
        return self.file("host/stock.efi" if stock else "host/ssc.efi")

    def root_image(self) -> Path:
        """Sdom0's file system or, as the package has it, a whole disk that holds one."""
        whole = self.folder / "host/ssc-host.qcow2"
        return whole if whole.exists() else self.file("host/sdom0.img")

    def tool(self, program: str | Path) -> list[str]:
        """The command line that runs a program with the build root's libraries."""
        return [str(_LAB_SOURCE / "from-root.sh"), str(self.file("root").resolve()), str(program)]

    def path_with(self, folder: Path, *programs: str) -> str:
        """A PATH on which other programs find these of the build root, by scripts in `folder`."""
        folder.mkdir(exist_ok=True)
        for program in programs:
            draft = folder / f".{program}.{os.getpid()}"
            draft.write_text(f'#!/bin/sh\nexec {shlex.join(self.tool(program))} "$@"\n')
            draft.chmod(0o755)
            draft.replace(folder / program)
        return f"{folder}:{os.environ.get('PATH', os.defpath)}"

    def identity(self, stock: bool) -> str:
        """Changes whenever an image is rebuilt of which a lab keeps a copy."""
        images = [self.efi_image(stock).stat(), self.root_image().stat()]
        return " ".join(f"{image.st_size}@{image.st_mtime_ns}" for image in images)
