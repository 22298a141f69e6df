"""Builds and checks SSC. `make` is the usual way in.

python3 tools/build                    build everything, and link it into build/
python3 tools/build dist               make the files of a release, in build/dist/
python3 tools/build lint               run the linters
python3 tools/build tcb                count the trusted base
python3 tools/build test [ARG...]      run the tests; the arguments are pytest's
python3 tools/build step NAME...       build some steps, and print their folders
python3 tools/build run COMMAND...     run a command, such as cargo, in the build root
python3 tools/build run --with NAME COMMAND...    the same, with a step's output at /in/NAME
"""

import os
import sys

import buildroot
import checks
import dist
import machine
import product
import testing
from cache import BuildError, Step, build_all


def step_named(name: str) -> Step:
    steps = [*(step for _, step, _ in product.LINKS + testing.LINKS), *testing.ON_DEMAND]
    for step in steps:
        if step.name == name:
            return step
        steps.extend(need for need in step.needs if need not in steps)
    raise BuildError(f"there is no step {name}, only {', '.join(sorted({s.name for s in steps}))}")


def main(arguments: list[str]) -> int:
    machine.check()
    os.umask(0o022)
    match arguments:
        case []:
            product.install()
        case ["dist"]:
            dist.make()
        case ["lint"]:
            return checks.lint()
        case ["tcb"]:
            parts = "xen programs xenstored small-kernel kernel stock sdom0-debian"
            needs = tuple(map(step_named, parts.split()))
            return buildroot.call("python3", "tools/build/tcb.py", needs=needs)
        case ["test", *rest]:
            product.link(testing.LINKS)
            return checks.test(rest)
        case ["step", *names] if names:
            print(*build_all([step_named(name) for name in names]), sep="\n")
        case ["run", "--with", name, *words] if words:
            return buildroot.call(*words, needs=(step_named(name),))
        case ["run", *words] if words:
            return buildroot.call(*words)
        case _:
            raise BuildError(str(__doc__))
    return 0


try:
    sys.exit(main(sys.argv[1:]))
except BuildError as error:
    sys.exit(f"build: {error}")
except KeyboardInterrupt:
    sys.exit(130)
