"""The lab's folder, and the settings that it remembers."""

import contextlib
import fcntl
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ssc_lab.errors import LabError

VERSION = 1


@dataclass
class Ports:
    """Where a host's ssh and SSC ports appear on 127.0.0.1."""

    ssh: int = 0
    ssc: int = 0


@dataclass
class Settings:
    stock: bool
    build: str
    memory_mib: int = 4096
    internet: bool = False
    durable: bool = False
    shared_storage: bool = False
    cloud: bool = False
    image: str | None = None
    secure_boot: str | None = None
    nvme: bool = False
    hosts: dict[str, Ports] = field(default_factory=dict)


def lab_folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Path(os.environ.get("SSC_LAB") or state / "ssc-lab").resolve()


def exists(folder: Path) -> bool:
    return (folder / "lab.json").exists()


def load(folder: Path) -> Settings:
    file = folder / "lab.json"
    if not exists(folder):
        raise LabError(f"there is no lab in {folder}: run `ssc-lab up`, or set SSC_LAB")
    try:
        stored = json.loads(file.read_text())
        if (version := stored.pop("version")) != VERSION:
            raise ValueError(f"its version is {version}, not {VERSION}")
        hosts = {name: Ports(**ports) for name, ports in stored.pop("hosts").items()}
        return Settings(hosts=hosts, **stored)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LabError(f"cannot read {file} ({error}): run `ssc-lab down --purge`") from error


def save(folder: Path, settings: Settings) -> None:
    draft = folder / "lab.json.new"
    draft.write_text(json.dumps({"version": VERSION, **asdict(settings)}, indent=2) + "\n")
    draft.replace(folder / "lab.json")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One command at a time starts or stops the lab."""
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"  waiting for another ssc-lab command in {folder}", file=sys.stderr)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
