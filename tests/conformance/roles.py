"""Who makes the calls, and what they name. A cell is one of each."""

from itertools import product

SDOM0, UDOM0, UDOMU = "sdom0", "udom0", "udomu"
# Alice has accepted the one, and bob the other, which so watches his `other-vm`.
METER, COMPLIANCE, OTHER_UDOM0 = "meter", "compliance", "other-udom0"
# One SD of alice's, with each of these over her `vm` in turn.
RIGHTS = (
    *((), ("KERN_MEM",), ("USER_MEM",), ("VCPU",), ("MONITOR",), ("DEVICE",)),
    *(("KERN_MEM", "WRITE"), ("USER_MEM", "WRITE")),
    # Neither allows any hypercall by itself.
    ("WRITE", "CHECKPOINT"),
)
SDS = {"+".join(["sd", *rights]): rights for rights in RIGHTS}
ROLES = (SDOM0, UDOM0, UDOMU, *SDS, METER, COMPLIANCE, OTHER_UDOM0)

# `sibling` is a paused VM of alice's over which nobody has a right, and the `other` two are bob's.
OWN_VMS = ("vm", "sibling")
VMS = (*OWN_VMS, "other-vm")
TENANT_DOMAINS = (*VMS, "sd", UDOM0, OTHER_UDOM0, METER, COMPLIANCE)
DOMAINS = (*TENANT_DOMAINS, "domb", "sdom0")
SELF, HOST = "self", "host"


def domain_of(role):
    return role.partition("+")[0]


def targets_of(role):
    return [*(name for name in DOMAINS if name != domain_of(role)), SELF, HOST]


def cells(roles, *targets):
    return frozenset(product([roles] if isinstance(roles, str) else roles, targets))


def holding(*rights):
    """The SD on `vm`, whenever it has all of these. With none named, whenever it has any."""
    return cells([sd for sd, held in SDS.items() if held and set(rights) <= set(held)], "vm")
