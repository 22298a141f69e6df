"""The operations that Xen's public headers name."""

import re

from rig.lab import BUILD, CHECKOUT

XEN = BUILD / "root/usr/include/xen"
FAMILIES = {
    XEN / "domctl.h": "XEN_DOMCTL_[a-z]",
    XEN / "sysctl.h": "XEN_SYSCTL_[a-z]",
    XEN / "platform.h": "XENPF_[a-z]",
    XEN / "memory.h": "XENMEM_[a-z]",
    XEN / "hvm/hvm_op.h": "HVMOP_[a-z]",
    XEN / "hvm/dm_op.h": "XEN_DMOP_[a-z]",
    XEN / "grant_table.h": "GNTTABOP_[a-z]",
    XEN / "event_channel.h": "EVTCHNOP_[a-z]",
    XEN / "xsm/flask_op.h": "FLASK_[A-Z]",
    CHECKOUT / "xen/include/public/ssc.h": "XEN_SSC_[a-z]",
}
# Named like operations, but they are arguments of one. Anything else counts as an operation.
ARGUMENTS = re.compile(
    r"XEN_DOMCTL_vmtrace_(?!op$)|XEN_SYSCTL_(pm_op|cpu_featureset|cpu_policy)_"
    r"|XENMEM_(paging_op|access_op|sharing_op|resource)_|HVMOP_altp2m_"
)


def parse(text, prefix):
    """Each operation's number, whichever `#if` it is under."""
    found = re.findall(rf"^\s*#\s*define\s+({prefix}\w*)\s+\(?(0x\w+|\d+)U?\)?\s", text, re.M)
    return {name: int(number, 0) for name, number in found if not ARGUMENTS.match(name)}


def operations():
    families = [parse(header.read_text(), prefix) for header, prefix in FAMILIES.items()]
    assert all(families), "a header names no operation"
    return {name: number for family in families for name, number in family.items()}


def operation(row):
    """A row is named for its operation, and perhaps after a slash for its arguments."""
    return row.partition("/")[0]
