"""Steps that make the conformance suite's probe, and the releases that only its labs boot."""

from dataclasses import replace

from buildroot import script_step
from cache import Job, Step

PROBE = script_step(
    "conformance-probe",
    "the conformance probe",
    "tests/conformance/build.sh",
    *("tests/conformance/probe/*", "tests/conformance/target/*", "xen/include/public/*"),
)
_UNCHECKED = "tests/conformance/unchecked.patch"


def _remade(step: Step, prefix: str, **stand_ins: Step) -> Step:
    """The same step, which finds each stand-in under the name of the need that it replaces."""
    needs = {need.name: stand_ins.get(need.name, need) for need in step.needs}

    def action(job: Job) -> None:
        step.action(replace(job, needs={name: job.needs[n.name] for name, n in needs.items()}))

    name, title = f"{prefix}-{step.name}", f"{step.title}, for the conformance suite"
    return replace(step, name=name, title=title, action=action, needs=tuple(needs.values()))


def releases(
    xen: Step, release: Step, domb: Step, image: Step, sdom0: Step
) -> tuple[tuple[tuple[str, Step, str], ...], Step]:
    """The links of the release that carries the probe, and its image without the ssc checks."""
    probed = script_step(
        "probed-release",
        "Udom0's image with the conformance probe",
        "tests/conformance/build-release.sh",
        "tools/build/pack-initramfs.sh",
        needs=(release, PROBE),
    )
    probed_domb = _remade(domb, "probed", release=probed)
    unchecked_xen = script_step(
        "unchecked-xen",
        "Xen without the ssc checks, about 2 minutes",
        f"{xen.salt} {_UNCHECKED}",
        *(*xen.sources, _UNCHECKED),
        needs=xen.needs[1:],
    )
    links = (
        ("conformance/programs", PROBE, ""),
        ("conformance/release", probed, ""),
        ("conformance/ssc.efi", _remade(image, "probed", domb=probed_domb), "ssc.efi"),
        ("conformance/sdom0.img", _remade(sdom0, "probed", release=probed), "sdom0.img"),
    )
    return links, _remade(image, "unchecked", domb=probed_domb, xen=unchecked_xen)
