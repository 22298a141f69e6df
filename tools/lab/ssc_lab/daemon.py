"""Processes that outlive the command that started them."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ssc_lab.errors import LabError

_START_SECONDS = 30
_STOP_SECONDS = 30


@dataclass(frozen=True)
class Daemon:
    """Runs in `folder`, which keeps its sockets' paths short, with NAME.pid and NAME.log there."""

    folder: Path
    name: str

    @property
    def _record(self) -> Path:
        return self.folder / f"{self.name}.pid"

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    def start(
        self,
        command: Sequence[str],
        ready: Callable[[], bool] = lambda: True,
        pass_fds: Sequence[int] = (),
    ) -> None:
        with self.log.open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self._record.write_text(f"{process.pid} {_birth(process.pid)}\n")
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise LabError(f"{self.name} did not start:\n{self.log.read_text().strip()}")
            time.sleep(0.02)

    def pid(self) -> int | None:
        """The id of the process that we started, never of a later one with the same number."""
        try:
            number, birth = self._record.read_text().split()
            return int(number) if _birth(int(number)) == birth else None
        except (FileNotFoundError, ValueError):
            return None

    def stop(self) -> None:
        """End the process at once, as a power cut would, and wait until it is gone."""
        if (pid := self.pid()) is not None:
            with contextlib.suppress(ProcessLookupError):
                handle = os.pidfd_open(pid)
                try:
                    if self.pid() == pid:
                        signal.pidfd_send_signal(handle, signal.SIGKILL)
                        if not select.select([handle], [], [], _STOP_SECONDS)[0]:
                            raise LabError(f"{self.name} (process {pid}) will not end: try again")
                finally:
                    os.close(handle)
        self._record.unlink(missing_ok=True)


def _birth(pid: int) -> str | None:
    """When, and in which boot of this machine, a live process started."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if state in "ZX" else f"{boot}/{fields[18]}"
