"""Builds SSC. `make` is the usual way in.

    python3 tools/build                  build everything, and link it into build/
    python3 tools/build step NAME...     build some steps, and print their folders
    python3 tools/build run COMMAND...   run a command in the build root
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import buildroot
import machine
from cache import CACHE, BuildError


def run(command: list[str]) -> int:
    (CACHE / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE / "tmp") as scratch:
        return subprocess.call(buildroot.enter(Path(scratch), {}, *command))


def main(arguments: list[str]) -> int:
    machine.check()
    os.umask(0o022)
    match arguments:
        case ["run", *command] if command:
            return run(command)
        case ["step", *names] if names:
            import product

            for name in names:
                print(product.step_named(name).build())
        case []:
            import product

            product.install()
        case _:
            raise BuildError(str(__doc__))
    return 0


try:
    sys.exit(main(sys.argv[1:]))
except BuildError as error:
    sys.exit(f"build: {error}")
except KeyboardInterrupt:
    sys.exit(130)
