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

    Some rows need a guest that is PV, and some one that has an IOMMU and has never run.
    """
    lab.put(probe.PROBE)
    lab.put(probe.TARGET)
    script = f"""set -e; cat >target.cfg; {MAKE_ROOM}
        xl create target.cfg -q -e 'name="pvh"; type="pvh"'
        xl create target.cfg -q -e -p 'name="pv"; type="pv"'
        until xl list pvh | grep -q -e -b-; do sleep 0.1; done
        echo pvh $(xl domid pvh); echo pv $(xl domid pv); {IN_DOM0} create host"""
    pvh, pv, empty = lab.root(script, stdin=CONFIG).stdout.split()[1::2]
    domids = {"pvh": pvh, "empty": empty, "host": "host"}
    output = lab.root(f"{IN_DOM0} calls=0 {probe.arguments(domids)}").stdout
    # Not every row: opening a monitor ring on a PV guest crashes stock Xen.
    return probe.results(output, domids) | {"pv": probe.only(lab, NEED_PV | NEED_HVM.keys(), pv)}
