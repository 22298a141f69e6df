"""Holds each result against the table, and puts it in a class."""

from collections import namedtuple

from conformance import classes
from conformance.roles import METER, SDOM0, SELF, UDOM0
from conformance.table import ALLOWED

# FLASK's, the ssc checks', and the forms that a refusal takes where there is no errno.
REFUSALS = {"EACCES", "EPERM", "GNTST-8", "NONE_DONE", "UNLISTED"}
ABSENT = {"ENOSYS", "EOPNOTSUPP"}
COMPILED_OUT = set().union(*classes.COMPILED_OUT.values())

WORKS = "allowed, and works"
DENIED = "denied, and works for another role or on stock Xen"
UNPROVEN = "denied, but the call is not known to be well-formed"

Verdict = namedtuple("Verdict", "role target row result kind expected")


def _before_xsm(role, target, row):
    """The error that Xen gives to anyone, for a call that does not suit this caller or target."""
    on_sdom0 = target == "sdom0" or (role, target) == (SDOM0, SELF)
    tables = [
        classes.NEED_INTEL,
        classes.NEED_HVM_CALLER if role == SDOM0 else classes.NEED_PV_CALLER,
        classes.NEED_HVM if on_sdom0 else classes.NEED_IOMMU,
    ]
    # No domain may be its own device model, and Xen checks that first of all.
    if target == SELF and row.startswith("XEN_DMOP_"):
        return None
    return next((table[row] for table in tables if row in table), None)


def _is_unoffered(role, target, row):
    """domB has no probe to leave a port open, and the probe in an SD grants no page."""
    if row.startswith("GNTTABOP_"):
        return role in (UDOM0, METER) and target == "sd"
    return row in classes.NEED_HANDLE and target == "domb"


def _expect(role, target, row, has_control):
    allowed = (role, target) in ALLOWED[row]
    if _is_unoffered(role, target, row) if allowed else row in classes.NEED_HANDLE:
        return "not made: the caller could get no port or mapping", {"NO_HANDLE"}
    if error := _before_xsm(role, target, row):
        return "rejected before XSM, for the kind of caller, target or CPU", {error}
    if row in COMPILED_OUT:
        return "compiled out", REFUSALS | ABSENT
    if row in classes.UNIMPLEMENTED:
        return "compiled out: x86 Xen does not have it", REFUSALS | ABSENT
    if allowed and row in classes.ALLOWED_BUT:
        return "allowed, and fails as on stock Xen", {classes.ALLOWED_BUT[row]}
    if allowed:
        return WORKS, {"ok"}
    if role == SDOM0 and row in classes.SWITCHED_OFF:
        return "switched off on Xen's command line", {classes.SWITCHED_OFF[row]}
    if has_control:
        return DENIED, REFUSALS
    if row in classes.NEED_FLASK:
        return "denied, and works on a Xen that lets anyone use FLASK", REFUSALS
    if row in classes.NO_HARDWARE:
        return "no such hardware, and FLASK denies it", {"EACCES"}
    for reason, rows in classes.NO_CONTROL.items():
        if row in rows:
            return f"denied, with no control: {reason}", REFUSALS
    return UNPROVEN, set()


def judge(results, controls):
    """`results` maps role, target and row to a result, and `controls` is stock Xen's answers."""
    cells = [
        (role, target, row, result)
        for role, targets in results.items()
        for target, found in targets.items()
        for row, result in found.items()
    ]
    working = {row for found in controls.values() for row in found if found[row] == "ok"}
    working |= {c[2] for c in cells if c[3] == "ok" and c[:2] in ALLOWED[c[2]]}
    return [Verdict(*cell, *_expect(*cell[:3], cell[2] in working)) for cell in cells]


def departures(verdicts):
    return [
        f"{v.role} on {v.target}: {v.row} gave {v.result}, but should be {v.kind}"
        for v in verdicts
        if v.result not in v.expected
    ]
