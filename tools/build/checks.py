"""Runs the linters and the tests."""

import re
import subprocess
import sys

import buildroot
from cache import CHECKOUT

RUFF = buildroot.script_step("ruff", "ruff", "tools/build/fetch-ruff.sh")
ESLINT = buildroot.package_step("eslint", "ESLint", "tools/build/eslint-packages.txt")


def lint() -> int:
    return buildroot.call("bash", "tools/build/lint.sh", needs=(RUFF, ESLINT))


def test(pytest_arguments: list[str]) -> int:
    """Run the unit tests, then the system tests, and end on one line that counts them all."""
    cargo = ("cargo", "test", "--release", "--locked", "--workspace", "--no-fail-fast", "--quiet")
    with buildroot.entered(*cargo) as command:
        unit = _tally(command, r"^test result: ")
    # The system tests run on this machine itself, as users do, with the build root's Python.
    python = ["sh", "tools/lab/from-root.sh", str(buildroot.ROOT.build()), "python3", "-B", "-u"]
    system = _tally([*python, "-m", "pytest", *pytest_arguments], r"^=+ .* in \d.* =+$")
    passed, failed = (sum(counts) for counts in zip(unit, system, strict=True))
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)


def _tally(command: list[str], summary: str) -> tuple[int, int]:
    """Run a test runner, and count from its summary lines. One that breaks down is a failure."""
    passed = failed = 0
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE) as runner:
        for raw in runner.stdout or ():
            sys.stdout.buffer.write(raw)
            sys.stdout.flush()
            if re.search(summary, line := raw.decode(errors="replace")):
                passed += sum(map(int, re.findall(r"(\d+) passed", line)))
                failed += sum(map(int, re.findall(r"(\d+) (?:failed|error)", line)))
    return passed, max(failed, runner.returncode != 0)
