"""P1 to P4: each role makes every operation on each kind of target. See docs/conformance.md."""

from collections import Counter
from types import SimpleNamespace

import pytest

from conformance import classes, headers, verdict
from conformance.roles import HOST, ROLES, SDOM0, SDS, SELF, targets_of
from conformance.survey import POWER_OFF, surveyed
from conformance.table import ALLOWED

RIGHTS = ("KERN_MEM", "USER_MEM", "VCPU", "MONITOR", "WRITE", "DEVICE", "CHECKPOINT")


@pytest.fixture(scope="module")
def found(controls):
    results, states = {}, {}
    with surveyed() as survey:
        before = survey.state()
        for role in ROLES:
            with survey.acting_as(role):
                results[role] = survey.calls(role)
                states[role] = survey.state()
        results[SDOM0][HOST][POWER_OFF] = survey.power_off()
    verdicts = verdict.judge(results, controls)
    return SimpleNamespace(results=results, verdicts=verdicts, before=before, after=states)


@pytest.mark.parametrize("role", ROLES)
def test_a_role_can_do_just_what_the_design_says(found, role):
    assert verdict.departures(v for v in found.verdicts if v.role == role) == []


@pytest.mark.parametrize("role", ROLES)
def test_it_leaves_every_target_unchanged(found, role):
    held = sum(1 << RIGHTS.index(right) for right in SDS.get(role, ()))
    assert found.after[role] == found.before | {("vm", "rights"): str(held)}


def test_every_role_makes_every_row_on_every_target(found):
    for role, results in found.results.items():
        on_others = ALLOWED.keys() - results[HOST].keys()
        assert all(results[t].keys() == on_others for t in set(targets_of(role)) - {HOST, SELF})
    assert all(
        found.results[SDOM0][t].keys() == found.results[role][t].keys() for t in (HOST, SELF)
    )


def test_stock_xen_bears_out_the_other_classes(controls):
    def on_stock(errors, guest):
        return {row: controls[guest][row] for row in errors}

    answers = controls["pvh"] | controls["host"]
    assert on_stock(classes.NEED_HVM, "pv") == classes.NEED_HVM
    for errors in (classes.NEED_IOMMU, classes.NEED_INTEL, classes.NEED_HVM_CALLER):
        assert {row: answers[row] for row in errors} == errors
    assert {row: answers[row] for row in classes.ALLOWED_BUT} == classes.ALLOWED_BUT
    assert {answers[row] for row in classes.UNIMPLEMENTED} <= verdict.ABSENT
    assert not {answers.get(row) for row in classes.NO_HARDWARE} & {"ok", *verdict.REFUSALS}


def test_the_counts(found, capsys):
    """Printed for the record. Most calls must be of the two classes that prove the most."""
    calls = Counter(v.kind for v in found.verdicts)
    with capsys.disabled():
        print(f"\n{len(headers.operations())} operations, {len(ALLOWED)} rows\n calls  rows")
        for kind, count in calls.most_common():
            print(f"{count:6}{len({v.row for v in found.verdicts if v.kind == kind}):6}  {kind}")
    assert calls[verdict.UNPROVEN] == 0
    assert calls[verdict.WORKS] + calls[verdict.DENIED] > calls.total() / 2
