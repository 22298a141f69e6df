"""The policy's assertions hold, and the compiler would notice if a rule broke one."""

import pytest

from rig.lab import CHECKOUT, run


def compile_with(rule):
    script = "cat >/tmp/rule; flask-policy/compile.sh /in/xen/definitions /tmp/policy /tmp/rule"
    command = ["python3", "-B", "tools/build", "run", "--with", "xen", "sh", "-c"]
    return run([*command, script], stdin=rule, cwd=CHECKOUT, check=False)


def test_a_harmless_rule_compiles():
    assert compile_with("allow udomu_t xen_t:version xen_changeset;").returncode == 0


@pytest.mark.parametrize(
    "rule",
    [
        "allow sdom0_t udomu_t:mmu map_read;",
        "allow sdom0_t udom0_t:domain getvcpucontext;",
        "allow sdom0_t building_t:ssc load;",
        "allow sdom0_t domb_t:domain pause;",
        "allow sdom0_t domb_t:domain2 setscheduler;",
        "allow sdom0_t security_t:security load_policy;",
        "allow sdom0_t xen_t:xen kexec;",
        "allow domb_t udomu_t:hvm sethvmc;",
        "allow domb_t mtsd_net_t:ssc save;",
        "allow udom0_t udomu_t:shadow logdirty;",
        "allow udom0_t xen_t:xen physinfo;",
        "allow udomu_t udomu_t:domain pause;",
        "allow sdom0_t udomu_t:ssc read_kernel;",
        "allow sd_t udomu_t:mmu map_write;",
        "allow sd_t udomu_t:ssc grant;",
        "allow udom0_t sd_t:ssc read_kernel;",
        "allow udom0_t mtsd_net_t:domain pause;",
        "allow sdom0_t mtsd_mon_t:grant map_read;",
        "allow mtsd_mon_t udomu_t:ssc write;",
    ],
)
def test_a_rule_that_breaks_a_property_does_not(rule):
    done = compile_with(rule)
    assert done.returncode != 0
    assert "neverallow" in done.said
