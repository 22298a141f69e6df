"""P1: root in Sdom0 gets nothing of a tenant's. test_stock shows the same attempts working."""

import re
import secrets

import pytest

from attempts import COMMANDS, FORBIDDEN_CALLS, REGISTER_MARK, WRITE_SLEEP_PORT, XL_CONFIG
from rig import kernels
from rig.lab import BUILD, GUEST, XEN_BIN, outcomes, run, tool
from rig.relay import Relay
from rig.tenant import Tenant

SECRET = f"secret-{secrets.token_hex(12)}"
REFUSALS = {"EACCES", "EPERM"}
SSC_CALLS = ["ssc-load", "ssc-seal", "ssc-latch"]


@pytest.fixture(scope="module")
def victim(lab, alice, tmp_path_factory):
    """The secret is in its ramdisk, on its command line, on its console and in its memory."""
    ramdisk = tmp_path_factory.mktemp("victim") / "initrd"
    ramdisk.write_bytes((GUEST / "initrd").read_bytes() + bytes(512) + SECRET.encode())
    cmdline = f"console=hvc0 quiet token={SECRET}"
    shell = alice.boot("victim", ramdisk=str(ramdisk), cmdline=cmdline, vif=[""])
    shell.run(f"echo {SECRET} >/tmp/secret")
    lab.put(GUEST / "vmlinuz")
    lab.put(GUEST / "initrd")
    lab.root("cat >guest.cfg", stdin=XL_CONFIG)
    shell.domid = alice.vms()["victim"]["domid"]
    return shell


def unharmed(victim):
    return victim.run("cat /tmp/secret") == SECRET


@pytest.mark.parametrize("name", COMMANDS)
def test_xens_own_tools_are_refused(lab, victim, name):
    command, refusal = COMMANDS[name]
    done = lab.root(command.format(id=victim.domid), stdin=SECRET, check=False)
    assert done.returncode != 0
    assert refusal in done.said
    assert unharmed(victim)


@pytest.mark.parametrize("role", ["udomu", "udom0", "domb"])
def test_every_hypercall_into_a_sealed_domain_is_refused(lab, victim, role):
    domid = next(d["domid"] for d in lab.sscadm("list") if d["role"] == role)
    results = outcomes(lab.root(f"./xen-probe calls {domid}").stdout)
    assert (results["info"], results["ssc-status"]) == ("ok", "ok")
    assert results["pause"] == ("EACCES" if role == "domb" else "ok")
    assert {c: results[c] for c in FORBIDDEN_CALLS + SSC_CALLS if results[c] not in REFUSALS} == {}
    assert unharmed(victim)


def test_the_policy_enforces_and_cannot_be_changed(lab, victim):
    lab.put(BUILD / "xen/policy.bin")
    assert lab.root("xl setenforce 0", check=False).returncode != 0
    for command in (
        "xl loadpolicy policy.bin",
        f"{XEN_BIN}/flask-setenforce 0",
        f"{XEN_BIN}/flask-loadpolicy policy.bin",
    ):
        assert "Operation not permitted" in lab.root(command, check=False).said, command
    assert lab.root("xl getenforce", check=False).stdout.strip() == "Enforcing"
    labels = lab.root("xl list -Z").stdout
    assert all(f"system_r:{role}_t" in labels for role in ("sdom0", "domb", "udom0", "udomu"))


def test_xenstore_gives_sdom0_no_hold_on_a_guest(lab, victim):
    home = f"/local/domain/{victim.domid}"
    assert lab.root(f"xenstore-read {home}/device/vif/0/trusted").stdout == "0\n"
    for command in (
        f"xenstore-write {home}/control/sysrq c",
        f"xenstore-write {home}/control/shutdown poweroff",
        f"xenstore-write {home}/device/vif/0/trusted 1",
        f"xenstore-write {home}/memory/target 1",
        f"xenstore-read {home}/data",
        f"xenstore-read {home}/name",
    ):
        assert lab.root(command, check=False).returncode != 0, command
    assert unharmed(victim)


def test_xenstore_shows_sdom0_no_name_command_line_or_key(lab, victim):
    """It walks all that it may list, and asks outright for the nodes that xl would have made."""
    homes = [f"/local/domain/{domain['domid']}" for domain in lab.sscadm("list")]
    below = ["", "/name", "/vm", "/data", "/control", "/device/vif/0"]
    paths = ["/", "/vm", "/libxl", "/tool", *(home + node for home in homes for node in below)]
    seen = lab.root(f"for p in {' '.join(paths)}; do xenstore-read $p; xenstore-ls -f $p; done; :")
    assert f"/local/domain/{victim.domid}/device/vif/0/mac" in seen.stdout
    assert not re.search(f"victim|{SECRET}|console=|[0-9a-f]{{32}}", seen.stdout)
    assert lab.root("xenstore-list /local/domain").stdout == "0\n"


@pytest.mark.full
def test_a_crash_prints_no_registers(lab, alice, tmp_path):
    kernel = kernels.faulting(tmp_path / "faulting", REGISTER_MARK)
    alice.create("faulting", kernel=str(kernel), ramdisk=None, memory=32)
    dead = alice.await_death("faulting")
    assert (dead["death"], dead["restarts"]) == ("restart-loop", 4)
    assert f"{REGISTER_MARK:x}" not in lab.serial()


def test_the_host_cannot_be_put_to_sleep(lab, victim):
    assert outcomes(lab.root("./xen-probe sleep").stdout) == {"s3": "EPERM", "s3-as-s5": "EPERM"}
    lab.root(WRITE_SLEEP_PORT)
    assert unharmed(victim)


def test_the_secret_is_nowhere_on_the_hosts_disk_or_console(lab, victim):
    planted = f"planted-{secrets.token_hex(12)}"
    lab.root("cat >/var/lib/ssc/planted; sync", stdin=planted)
    lab.root("journalctl -b >/var/lib/ssc/journal; sync")
    assert lab.disk_holds(planted)
    assert not lab.disk_holds(SECRET) and SECRET not in lab.serial()


def test_the_relay_carries_only_ciphertext(lab, alice, victim):
    with Relay(lab.address) as relay:
        alice.ssc("login", relay.address)
        assert SECRET in alice.ssc("dmesg", "victim").stdout
    alice.login()
    assert relay.heard
    assert SECRET.encode() not in relay.heard and b"victim" not in relay.heard


@pytest.mark.full
def test_root_in_another_tenants_vm_gets_nothing(bob, victim, tmp_path):
    (tmp_path / "probe").write_bytes((BUILD / "probe/xen-probe").read_bytes())
    shell = bob.boot("thief", disk=[f"{tmp_path}/probe,raw,xvda,r"])
    shell.run("rmmod xen_privcmd; insmod /modules/*privcmd* unrestricted=1")
    shell.run("cat /dev/xvda >/probe; chmod +x /probe")
    own = outcomes(shell.run(f"/probe calls {bob.vms()['thief']['domid']}"))
    assert (own["ssc-status"], own["read-param"]) == ("ok", "ok")
    assert set(outcomes(shell.run(f"/probe calls {victim.domid}")).values()) <= REFUSALS
    assert unharmed(victim)


def test_her_name_given_to_another_key_yields_nothing_of_hers(lab, alice, victim, tmp_path):
    alice.ssc("volume", "create", "hers", "1M")
    her_key = alice.ssc("key", "public").stdout.strip()
    mallory = Tenant(lab, "mallory", tmp_path / "home")
    mallory.ssc("init")
    mallory.ssc("trust", "add", lab.folder / "trust.json")
    assert "unknown-tenant" in mallory.refused("login", lab.address)

    key = mallory.ssc("key", "public").stdout.strip()
    lab.root(f"sscadm tenant remove alice --force && sscadm tenant add alice {key}")
    try:
        mallory.login()
        assert mallory.json("info")["account"]["name"] == "alice"
        assert mallory.vms("--all") == {}
        assert mallory.json("volume", "list") == []
        for name in ("victim", victim.domid):
            assert "no VM" in mallory.refused("dmesg", name)
        mallory.ssc("logout")
    finally:
        restore = f"sscadm tenant add alice {her_key} --addresses 192.0.2.0/25"
        lab.root(f"sscadm tenant remove alice --force; {restore}")
    alice.login()
    assert SECRET in alice.ssc("dmesg", "victim").stdout
    alice.ssc("volume", "delete", "hers")


def test_dangerous_interfaces_are_compiled_out():
    symbols = run([*tool("x86_64-linux-gnu-nm"), BUILD / "xen/xen-syms"]).stdout.split()
    assert "ssc_check" in symbols
    gone = ["do_kexec_op", "livepatch_op", "gdbsx_domctl", "tb_control", "do_xenoprof_op"]
    gone += ["do_hypfs_op", "mem_paging_memop", "mem_sharing_memop", "compat_iret", "do_argo_op"]
    assert [name for name in gone if name in symbols] == []
