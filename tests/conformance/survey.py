"""A host whose Udom0 carries the probe, with a domain for each role and each target."""

import contextlib
import tempfile
from pathlib import Path

from conformance import probe
from conformance.probe import IN_DOM0
from conformance.roles import (
    COMPLIANCE,
    HOST,
    METER,
    OTHER_UDOM0,
    SDOM0,
    SDS,
    SELF,
    UDOM0,
    VMS,
    domain_of,
    targets_of,
)
from conformance.stock import MAKE_ROOM
from rig.lab import BUILD, RebuiltLab, built, eventually
from rig.tenant import Tenant

PROBED_SDOM0 = BUILD / "conformance/sdom0.img"
PROBED_IMAGE = BUILD / "conformance/ssc.efi"
# Domain 0 makes these only when asked by name.
ENDS_THE_HOST = ("XENPF_mem_hotadd", "XENPF_enter_acpi_sleep/suspend")
# Their probes answer through xenstore.
RELAYED = (UDOM0, OTHER_UDOM0, METER, COMPLIANCE)
POWER_OFF = "XENPF_enter_acpi_sleep/off"


class Survey:
    def __init__(self, lab):
        self.lab = lab
        self.alice, self.bob = Tenant(lab, "alice"), Tenant(lab, "bob")
        self.domids = {"sdom0": 0}
        self.shells = {}

    def populate(self):
        """The targets come last, since they are told to whom to make their offers."""
        alice, bob = self.alice, self.bob
        for tenant, name in ((alice, "udom0"), (bob, "other-udom0")):
            tenant.login()
            self.domids[name] = self.lab.udom0_of(tenant.name)
        listed = self.lab.sscadm("list")
        [self.domids["domb"]] = [d["domid"] for d in listed if d["role"] == "domb"]

        self.create_prober("udomu")
        self.create_prober("sd", role="sd")
        bob.ssc("sd", "hash", probe.PROBE, "-o", bob.home / "code")
        bob.agree(COMPLIANCE, bob.home / "code")
        alice.agree(METER)
        self.domids |= {name: vm["domid"] for name, vm in (alice.vms() | bob.vms()).items()}
        peers = probe.arguments(self.domids)
        for tenant, name in ((alice, "vm"), (alice, "sibling"), (bob, "other-vm")):
            # The vif has the meter grant pages to Sdom0.
            self.create_target(tenant, name, peers, vif=[""] if name == "sibling" else None)
            self.domids[name] = tenant.vms()[name]["domid"]

        self.lab.put(probe.PROBE)
        for name in ("udomu", "sd"):
            self.open_shell(name)
        alice.ssc("pause", "sibling")
        watched = f"xl list {self.domids['other-vm']}"
        eventually("bob's VM to halt", lambda: "-b-" in self.lab.root(watched).stdout)
        self._offer_ports()

    def create_prober(self, name, **settings):
        self.alice.create(name, disk=[f"{probe.PROBE},raw,xvda,r"], **settings)

    def open_shell(self, name):
        self.shells[name] = self.alice.shell(name)
        self.shells[name].run("cat /dev/xvda >/probe; chmod +x /probe")

    def create_target(self, tenant, name, peers="0", **settings):
        tenant.create(
            name, kernel=str(probe.TARGET), ramdisk=None, memory=32, cmdline=peers, **settings
        )

    def _offer_ports(self):
        """Each domain that has the probe tries to offer a port to each caller but itself."""

        def offer(program, maker):
            peers = self._some(*{SDOM0, *RELAYED, "udomu", "sd"} - {maker})
            return f"{program} offer {probe.arguments(peers)}"

        relayed = [offer(self._ask(name), name) for name in RELAYED]
        self.lab.root(" && ".join([MAKE_ROOM, offer(IN_DOM0, SDOM0), *relayed]))
        self.shells["sd"].run(offer("/probe", "sd"))

    def _some(self, *names):
        return {name: self.domids.get(name, name) for name in names}

    def _ask(self, name):
        return f"{IN_DOM0} ask {self.domids[name]}"

    @contextlib.contextmanager
    def acting_as(self, role):
        if rights := SDS.get(role):
            self.alice.ssc("grant", "sd", "vm", *rights)
        yield
        if rights:
            self.alice.ssc("revoke", "sd", "vm")

    def calls(self, role):
        """For each target, the result of each row."""
        domain = domain_of(role)
        targets = self._some(*targets_of(role)) | {SELF: self.domids[domain]}
        holder = COMPLIANCE if role == OTHER_UDOM0 else "sd"
        words = f"calls={self.domids[holder]} {probe.arguments(targets)}"
        if domain in self.shells:
            return probe.results(self.shells[domain].run(f"/probe {words}"), targets)
        program = IN_DOM0 if role == SDOM0 else self._ask(role)
        results = probe.results(self.lab.root(f"{program} {words}").stdout, targets)
        if role == SDOM0:
            results[HOST] |= probe.only(self.lab, ENDS_THE_HOST, HOST)
        return results

    def state(self):
        """What Sdom0 sees of each target, and what each VM's own Udom0 sees inside it."""
        views = {
            IN_DOM0: self._some(*self.domids, HOST),
            self._ask(UDOM0): self._some("vm", "sibling"),
            self._ask("other-udom0"): self._some("other-vm"),
        }
        script = " && ".join(f"{who} describe {probe.arguments(of)}" for who, of in views.items())
        lines = iter(self.lab.root(script).stdout.splitlines())
        state = {}
        for targets in views.values():
            output = "\n".join(next(lines) for _ in targets)
            for name, words in probe.answers(output, targets).items():
                state |= {(name, key): value for key, value in (w.split("=") for w in words)}
        assert all((vm, fact) in state for vm in VMS for fact in ("memory", "registers", "weight"))
        return state

    def power_off(self):
        """The last row. It is also the control for every other role's attempt at it."""
        self.lab.root(f"(sleep 1; {IN_DOM0} only,{POWER_OFF}, host) >/dev/null 2>&1 &")
        eventually("the host to go off", self.lab.is_off)
        return "ok"


def patched_image(name):
    return built(f"{name}-image") / "ssc.efi"


@contextlib.contextmanager
def surveyed(image=PROBED_IMAGE):
    with tempfile.TemporaryDirectory(prefix="ssc-test-") as folder:
        survey = Survey(RebuiltLab(Path(folder), image, PROBED_SDOM0))
        try:
            survey.lab.up()
            survey.populate()
            yield survey
        finally:
            for console in survey.alice.consoles:
                console.close()
            survey.lab.down()
