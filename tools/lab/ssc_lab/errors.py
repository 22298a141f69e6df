"""How the lab fails."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


class LabError(Exception):
    """A failure whose message says what to do next."""


def run(
    purpose: str,
    command: Sequence[str | Path],
    *,
    stdin: str = "",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> str:
    """Return a command's output, or fail with "cannot `purpose`" and all that it printed."""
    result = subprocess.run(
        command,
        input=stdin,
        cwd=cwd,
        env=env,
        pass_fds=pass_fds,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        output = (result.stdout + result.stderr).strip() or f"exit status {result.returncode}"
        raise LabError(f"cannot {purpose}:\n{output}")
    return result.stdout
