"""What only a Xen with lenient.patch can show: a reused domid, log-dirty and FLASK's operations."""

import pytest

from conformance import probe
from conformance.classes import NEED_FLASK
from conformance.survey import patched_image, surveyed
from rig.lab import GUEST
from rig.patagonix import REWRITER, Watched, disk_of_samples

pytestmark = pytest.mark.full

ROWS = [
    *("XEN_SSC_copy/read", "XENMEM_add_to_physmap_batch/foreign"),
    *("XEN_DOMCTL_getdomaininfo", "XEN_DOMCTL_gethvmcontext"),
]


@pytest.fixture(scope="module")
def survey():
    with surveyed(patched_image("lenient")) as survey:
        yield survey


def reach(survey):
    """What the SD gets on the domid that `vm` began with."""
    domids = {"vm": survey.domids["vm"]}
    command = f"/probe only,{','.join(ROWS)}, {probe.arguments(domids)}"
    return set(probe.results(survey.shells["sd"].run(command), domids)["vm"].values())


def grant(survey):
    survey.alice.ssc("grant", "sd", "vm", "KERN_MEM", "VCPU")
    assert reach(survey) == {"ok"}


def test_a_new_holder_inherits_nothing(survey):
    grant(survey)
    survey.alice.ssc("destroy", "sd")
    survey.create_prober("sd", role="sd")
    survey.open_shell("sd")
    assert survey.alice.vms()["sd"]["domid"] == survey.domids["sd"]
    assert reach(survey) == {"EPERM"}
    assert survey.alice.json("grants") == []


@pytest.mark.parametrize("owner", ["alice", "bob"])
def test_a_new_target_inherits_nothing(survey, owner):
    grant(survey)
    survey.alice.ssc("destroy", "vm")
    tenant = getattr(survey, owner)
    survey.create_target(tenant, "vm")
    assert tenant.vms()["vm"]["domid"] == survey.domids["vm"]
    assert reach(survey) == {"EPERM"}
    assert survey.alice.json("grants") == []


def test_traps_survive_log_dirty(survey, tmp_path):
    alice, lab, code = survey.alice, survey.lab, tmp_path / "code"
    if "vm" in alice.vms():
        alice.ssc("destroy", "vm")
    alice.ssc("sd", "hash", GUEST / "vmlinuz", GUEST / "initrd", REWRITER, "-o", code)
    watched = Watched(alice, code)
    watched.boot("guest ready", disk=[disk_of_samples(tmp_path)])
    shell, domid = alice.shell("vm"), alice.vms()["vm"]["domid"]

    def turn_on():
        return lab.root(f"{probe.IN_DOM0} log-dirty {domid}").stdout.split()[1]

    assert turn_on() == "ok"
    watched.catches_each_kind(shell, "insmod tamper.ko", "/bin/busybox")
    assert turn_on() == "EINVAL", "it should still have been on"
    off = "XEN_DOMCTL_shadow_op/off"
    assert probe.only(lab, [off], domid) == {off: "ok"}
    watched.stops(shell, "./rewriter again", "/tmp/rewriter")


def test_the_rows_for_flask_are_well_formed(survey):
    """Last, since it leaves the host with no policy in force."""
    on_a_domain = {"FLASK_RELABEL_DOMAIN"}
    found = probe.only(survey.lab, NEED_FLASK - on_a_domain, "host")
    found |= probe.only(survey.lab, on_a_domain, survey.domids["sibling"])
    assert found == dict.fromkeys(NEED_FLASK, "ok")
