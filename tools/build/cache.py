"""Build steps whose outputs are kept outside the checkout, named by the hash of their inputs."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(
    os.environ.get("SSC_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssc"
).resolve()

# An output is dropped once it is neither among its step's newest nor recently used.
KEEP_NEWEST = 3
KEEP_SECONDS = 3600


class BuildError(Exception):
    """A failure whose message says what to do next."""


@dataclass(frozen=True)
class Job:
    """One run of a step: where it writes, and what it may read."""

    out: Path
    scratch: Path
    log: IO[bytes]
    needs: dict[str, Path]

    def run(self, *command: str | Path) -> None:
        subprocess.run(
            command, check=True, stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log
        )


@dataclass(frozen=True)
class Step:
    """`sources` are glob patterns in the checkout; `salt` is any other input."""

    name: str
    title: str
    action: Callable[[Job], None]
    sources: tuple[str, ...] = ()
    needs: tuple["Step", ...] = ()
    salt: str = ""

    @cached_property
    def key(self) -> str:
        digest = hashlib.sha256(repr((self.salt, [n.key for n in self.needs])).encode())
        for pattern in self.sources:
            files = sorted(
                f for f in CHECKOUT.glob(pattern) if f.is_file() and "__pycache__" not in f.parts
            )
            if not files:
                raise BuildError(f"step {self.name}: nothing in the checkout matches {pattern}")
            for file in files:
                entry = (str(file.relative_to(CHECKOUT)), file.stat().st_mode & 0o100)
                digest.update(repr(entry).encode() + hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()[:16]

    def build(self) -> Path:
        """Return the step's output folder, making it first if need be."""
        home = CACHE / "steps" / self.name
        out = home / self.key
        needs = {need.name: need.build() for need in self.needs}
        if not out.exists():
            with locked(home):
                if not out.exists():
                    self._make(out, needs)
                    prune(home)
        os.utime(out)
        return out

    def _make(self, out: Path, needs: dict[str, Path]) -> None:
        work = out.with_name("work")
        remove(work)
        (work / "out").mkdir(parents=True)
        (work / "scratch").mkdir()
        log = out.with_name("log")
        print(f"  build  {self.title} (log: {log})", file=sys.stderr, flush=True)
        started = time.monotonic()
        try:
            with log.open("wb") as stream:
                self.action(Job(work / "out", work / "scratch", stream, needs))
        except subprocess.CalledProcessError as error:
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-40:])
            raise BuildError(f"{tail}\n\n{self.title} failed; the whole log is {log}") from error
        (work / "out").rename(out)
        remove(work)
        print(f"         {self.name}: {time.monotonic() - started:.0f} s", file=sys.stderr)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def prune(home: Path) -> None:
    outputs = sorted((p for p in home.iterdir() if p.is_dir()), key=lambda p: -p.stat().st_mtime)
    for old in outputs[KEEP_NEWEST:]:
        if time.time() - old.stat().st_mtime > KEEP_SECONDS:
            remove(old)


def remove(tree: Path) -> None:
    if tree.exists():
        # Unpacked packages hold folders that even their owner may not write.
        subprocess.run(["chmod", "-R", "u+rwX", tree], check=True)
        shutil.rmtree(tree)
