"""Steps that only the tests need, among them the releases that only the tests' labs boot."""

from dataclasses import replace

from buildroot import debian_step, package_step, script_step
from cache import Job, Step
from dist import HOST_IMAGE
from images import GUEST
from product import DOMB, IMAGE, PROGRAMS, RELEASE, SDOM0, XEN, Link
from upstream import KERNEL, LINUX_SOURCE


def _remade(step: Step, prefix: str, **stand_ins: Step) -> Step:
    """The same step, which finds each stand-in under the name of the need that it replaces."""
    needs = {need.name: stand_ins.get(need.name, need) for need in step.needs}

    def action(job: Job) -> None:
        step.action(replace(job, needs={name: job.needs[n.name] for name, n in needs.items()}))

    name, title = f"{prefix}-{step.name}", f"{step.title}, for the tests"
    return replace(step, name=name, title=title, action=action, needs=tuple(needs.values()))


_MODULES = script_step(
    "modules",
    "the test modules",
    "tests/modules/build.sh",
    *("tests/modules/*.c", "tools/build/apt.sh"),
    needs=(KERNEL,),
)
_VOLATILITY = script_step("volatility", "Volatility 3", "tools/build/fetch-volatility.sh")
_PROBE = script_step(
    "conformance-probe",
    "the conformance probe",
    "tests/conformance/build.sh",
    *("tests/conformance/probe/*", "tests/conformance/target/*", "xen/include/public/*"),
    "flask-policy/*",
    needs=(XEN,),
)
_PROBED_RELEASE = script_step(
    "probed-release",
    "the release's files with the conformance probe",
    "tests/conformance/build-release.sh",
    "tools/build/pack-initramfs.sh",
    needs=(RELEASE, _PROBE),
)
_PROBED_DOMB = _remade(DOMB, "probed", release=_PROBED_RELEASE)
_PROBED_IMAGE = _remade(IMAGE, "probed", domb=_PROBED_DOMB)
_PROBED_SDOM0 = _remade(SDOM0, "probed", release=_PROBED_RELEASE)


def _patched_image(name: str, patch: str, domb: Step = _PROBED_DOMB) -> Step:
    title = f"Xen with {patch}, about 2 minutes"
    sources = (*XEN.sources, patch)
    xen = script_step(f"{name}-xen", title, f"{XEN.salt} {patch}", *sources, needs=XEN.needs[1:])
    return _remade(IMAGE, name, domb=domb, xen=xen)


_CENSUS = script_step(
    "census",
    "the soak test's census",
    "tests/soak/build.sh",
    *("tests/soak/census.c", "tools/build/pack-initramfs.sh"),
    needs=(PROGRAMS, DOMB),
)
_GUEST_PACKAGES = package_step("guest-packages", "the tests' tools", "tests/guest/packages.txt")
_EQUIPPED_GUEST = script_step(
    "equipped-guest",
    "the guest with fio, strace, tpm2-tools and cryptsetup",
    "tests/guest/build.sh",
    *(f"tools/build/{name}.sh" for name in ("copy-programs", "copy-modules", "pack-initramfs")),
    needs=(KERNEL, GUEST, _GUEST_PACKAGES),
)
_BENCH = script_step(
    "bench",
    "the benchmarks' guest, disk and tools",
    "tests/bench/build.sh",
    *(f"tools/build/{name}.sh" for name in ("copy-programs", "copy-modules", "pack-initramfs")),
    needs=(
        *(KERNEL, GUEST, LINUX_SOURCE),
        package_step("bench-packages", "the benchmarks' programs", "tests/bench/packages.txt"),
    ),
)
_BROWSER = package_step("browser", "Chromium", "tests/rig/browser-packages.txt")
_PROMTOOL = package_step("promtool", "promtool", "tests/rig/promtool-packages.txt")

_SBSIGN = package_step("sbsign", "sbsign", "tests/release/signing-packages.txt")
_USERS_DEBIAN = debian_step("users-debian", "a user's Debian", "tests/release/packages.txt")

# Only `make test-full`, `make bench` and `make soak` need these, and build them as they go.
ON_DEMAND = (
    *(_patched_image(name, f"tests/conformance/{name}.patch") for name in ("unchecked", "lenient")),
    _patched_image("counted", "tests/soak/census.patch", _CENSUS),
    *(_EQUIPPED_GUEST, _BENCH, _BROWSER, _PROMTOOL, _SBSIGN, _USERS_DEBIAN),
    _remade(HOST_IMAGE, "probed", image=_PROBED_IMAGE, sdom0=_PROBED_SDOM0),
)
LINKS: tuple[Link, ...] = (
    ("volatility", _VOLATILITY, ""),
    ("modules", _MODULES, ""),
    ("bin/ssc-memscan", PROGRAMS, "ssc-memscan"),
    ("conformance/programs", _PROBE, ""),
    ("conformance/release", _PROBED_RELEASE, ""),
    ("conformance/ssc.efi", _PROBED_IMAGE, "ssc.efi"),
    ("conformance/sdom0.img", _PROBED_SDOM0, "sdom0.img"),
)
