"""The ssc checks matter: FLASK alone lets one tenant into another. test_policy is the converse."""

import pytest

from conformance import verdict
from conformance.roles import SDS, UDOM0, UDOMU
from conformance.survey import patched_image, surveyed
from conformance.table import ALLOWED

pytestmark = pytest.mark.full

# A second comparison, which the patch leaves, keeps a right from spanning two tenants.
CHECKED_AGAIN = {"XEN_SSC_grant", "XEN_SSC_revoke", "XEN_SSC_trap/named"}
# A device and a post remember their holder, and so need an entry in the table itself.
NEEDING_A_GRANT = {"XEN_SSC_device/read", "XEN_SSC_device/write", "XEN_SSC_trap"}


@pytest.fixture(scope="module")
def verdicts(controls):
    with surveyed(patched_image("unchecked")) as survey:
        return verdict.judge({role: survey.calls(role) for role in (UDOMU, UDOM0, "sd")}, controls)


def rows(verdicts, role, target, condition):
    return {v.row for v in verdicts if (v.role, v.target) == (role, target) and condition(v)}


def leaks(verdicts, role, target):
    """What works although the table forbids it, so that the suite would fail."""
    return rows(verdicts, role, target, lambda v: v.result == "ok" and "ok" not in v.expected)


def test_a_udom0_does_to_another_tenants_vm_what_it_does_to_its_own(verdicts):
    on_its_own = rows(verdicts, UDOM0, "vm", lambda v: v.kind == verdict.WORKS)
    assert {"XEN_SSC_copy/read", "XEN_DOMCTL_gethvmcontext"} < on_its_own
    assert leaks(verdicts, UDOM0, "other-vm") == on_its_own - CHECKED_AGAIN


@pytest.mark.parametrize("target", ["vm", "other-vm"])
def test_an_sd_with_no_right_has_every_right(verdicts, target):
    delegable = {row for row, where in ALLOWED.items() if any((sd, "vm") in where for sd in SDS)}
    unaided = {row for row, where in ALLOWED.items() if ("sd", target) in where}
    needing_a_pv_domain = {"XEN_DOMCTL_get_vcpu_msrs", "GNTTABOP_unmap_and_replace"}
    assert (
        leaks(verdicts, "sd", target) == delegable - unaided - needing_a_pv_domain - NEEDING_A_GRANT
    )


def test_flask_still_holds_each_role_to_its_operations(verdicts):
    beyond_tenants = ("sdom0", "domb", "host")
    held = [v for v in verdicts if v.role == UDOMU or v.target in beyond_tenants]
    assert held and [v for v in held if v.result == "ok" and "ok" not in v.expected] == []
