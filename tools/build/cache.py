"""Build steps whose outputs are kept outside the checkout, named by the hash of their inputs."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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

# Each step may use every core, but most spend a while on one, or on the network.
_TURNS = threading.Semaphore(2)
_FAILURES: list[BaseException] = []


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
                    with _turn():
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
        _say(f"  build  {self.title} (log: {log})")
        started = time.monotonic()
        try:
            with log.open("wb") as stream:
                self.action(Job(work / "out", work / "scratch", stream, needs))
        except subprocess.CalledProcessError as error:
            _say(f"         {self.name}: failed")
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-40:])
            raise BuildError(f"{tail}\n\n{self.title} failed; the whole log is {log}") from error
        (work / "out").rename(out)
        remove(work)
        _say(f"         {self.name}: {time.monotonic() - started:.0f} s")


def _say(line: str) -> None:
    """In one write, so that the lines of two steps do not mix."""
    sys.stderr.write(f"{line}\n")


def build_all(steps: Sequence[Step]) -> list[Path]:
    """Build steps side by side, and return their output folders."""
    with ThreadPoolExecutor(len(steps)) as pool:
        try:
            return list(pool.map(Step.build, steps))
        except KeyboardInterrupt as interrupt:
            _FAILURES.insert(0, interrupt)
            raise


@contextlib.contextmanager
def _turn() -> Iterator[None]:
    """Once one step has failed, no other starts."""
    with _TURNS:
        if _FAILURES:
            raise _FAILURES[0]
        try:
            yield
        except Exception as error:
            _FAILURES.append(error)
            raise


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
