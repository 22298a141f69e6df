"""The table and the probe cover Xen's headers, and the judge can say no. None of it needs a lab."""

import pytest

from conformance import classes, headers, probe, verdict
from conformance.table import ALLOWED
from rig.lab import BUILD, run, tool

PAUSE, SETTIME = "XEN_DOMCTL_pausedomain", "XENPF_settime64"
PROBED = ("udom0-initrd", "sd-agent")


def test_every_operation_in_the_headers_is_in_the_table():
    assert set(map(headers.operation, ALLOWED)) == headers.operations().keys()


def test_the_probe_has_every_row_of_the_table_with_the_headers_number():
    numbers = headers.operations()
    assert probe.numbers() == {row: numbers[headers.operation(row)] for row in ALLOWED}


def test_an_operation_that_upstream_adds_is_noticed():
    added = "#ifdef __XEN__\n# define XEN_DOMCTL_brand_new\t90 /* New. */\n#endif\n"
    text = (headers.XEN / "domctl.h").read_text() + added
    assert headers.parse(text, "XEN_DOMCTL_[a-z]").keys() - headers.operations().keys() == {
        "XEN_DOMCTL_brand_new"
    }


def test_what_is_counted_as_compiled_out_is_off_in_the_build():
    settings = (BUILD / "xen/config").read_text().splitlines()
    assert "CONFIG_XSM_FLASK=y" in settings
    assert [option for option in classes.COMPILED_OUT if f"CONFIG_{option}=y" in settings] == []


@pytest.mark.parametrize(
    ("target", "row", "result", "control", "passes"),
    [
        ("host", SETTIME, "EACCES", "ok", True),
        ("host", SETTIME, "ok", "ok", False),
        ("host", SETTIME, "EINVAL", "ok", False),
        ("host", SETTIME, "EACCES", "EINVAL", False),
        ("host", "XEN_SYSCTL_psr_alloc", "EACCES", "ENODEV", True),
        ("host", "XEN_SYSCTL_psr_alloc", "ENODEV", "ENODEV", False),
        ("vm", PAUSE, "ok", "ok", True),
        ("vm", PAUSE, "EPERM", "ok", False),
        ("other-vm", PAUSE, "ok", "ok", False),
    ],
)
def test_a_denial_needs_a_refusal_and_a_control(target, row, result, control, passes):
    verdicts = verdict.judge({"udom0": {target: {row: result}}}, {"guest": {row: control}})
    assert (verdict.departures(verdicts) == []) == passes


@pytest.mark.parametrize("image", PROBED)
def test_the_test_release_differs_only_by_the_probe(tmp_path, image):
    def contents(release):
        unpacked = tmp_path / str(release.relative_to(BUILD)).replace("/", "-")
        unpacked.mkdir()
        run([*tool("bsdtar"), "-xf", release / image, "-C", unpacked])
        files = [f for f in unpacked.rglob("*") if f.is_file() and not f.is_symlink()]
        inside = {str(f.relative_to(unpacked)): f for f in files}
        beside = {f"../{f.name}": f for f in release.iterdir() if f.name not in PROBED}
        return {name: file.read_bytes() for name, file in (inside | beside).items()}

    real, probed = contents(BUILD / "release"), contents(BUILD / "conformance/release")
    assert b"conformance-probe" in probed["init"]
    assert [name for name in real if b"conformance-probe" in real[name]] == []
    assert probed == real | {"init": probe.PROBE.read_bytes(), "real-init": real["init"]}
