"""The controls: every row, made by domain 0 of Debian's own Xen, on guests made to be ruined."""

from conformance import probe
from conformance.classes import NEED_HVM, NEED_PV
from conformance.probe import IN_DOM0

CONFIG = f'kernel="{probe.TARGET.name}"; cmdline="0"; memory=32; tsc_mode="native"\n'
# A transfer costs domain 0 a page that it must first be able to get.
MAKE_ROOM = (
    "cd /sys/devices/system/xen_memory/xen_memory0; less=$(($(cat info/current_kb) - 1024)); "
    "echo $less >target_kb; while [ $(cat info/current_kb) -gt $less ]; do sleep 0.1; done; cd"
)


def take_controls(lab):
    """For each guest, and the host, the result of each row.

    Some rows need a guest that is PV, some one that has an IOMMU and has never run, and one a
    grant table of version 2.
    """
    lab.put(probe.PROBE)
    lab.put(probe.TARGET)
    script = f"""set -e; cat >target.cfg; {MAKE_ROOM}
        xl create target.cfg -q -e 'name="pvh"; type="pvh"'
        xl create target.cfg -q -e -p 'name="pv"; type="pv"'
        xl create target.cfg -q -e 'name="v2"; type="pvh"; cmdline="v2"; max_grant_version=2'
        for name in pvh v2; do until xl list $name | grep -q -e -b-; do sleep 0.1; done; done
        for name in pvh pv v2; do echo $name $(xl domid $name); done; {IN_DOM0} create host"""
    pvh, pv, v2, empty = lab.root(script, stdin=CONFIG).stdout.split()[1::2]
    domids = {"pvh": pvh, "empty": empty, "host": "host"}
    on_v2 = probe.only(lab, {"GNTTABOP_get_status_frames"}, v2)
    output = lab.root(f"{IN_DOM0} calls=0 {probe.arguments(domids)}").stdout
    # Not every row: opening a monitor ring on a PV guest crashes stock Xen.
    on_pv = probe.only(lab, NEED_PV | NEED_HVM.keys(), pv)
    return probe.results(output, domids) | {"pv": on_pv, "v2": on_v2}
