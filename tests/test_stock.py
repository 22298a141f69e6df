"""The controls: on Debian's own Xen, everything that test_isolation sees refused works."""

import secrets

import pytest

from attempts import COMMANDS, FORBIDDEN_CALLS, REGISTER_MARK, WRITE_SLEEP_PORT, XL_CONFIG
from conformance.stock import take_controls
from rig import kernels
from rig.lab import BUILD, GUEST, eventually, outcomes
from rig.tenant import Console

SECRET = f"secret-{secrets.token_hex(12)}"


@pytest.fixture(scope="module")
def domid(stock):
    """A guest, into which the secret is typed through `xl console`."""
    stock.put(GUEST / "vmlinuz")
    stock.put(GUEST / "initrd")
    stock.root("cat >guest.cfg && xl create guest.cfg", stdin=XL_CONFIG)
    domid = int(stock.root("xl domid guest").stdout)
    on_a_terminal = f"script -qc '{COMMANDS['console'][0].format(id=domid)}' /dev/null"
    console = Console([BUILD / "bin/ssc-lab", "ssh", "h1", "--", on_a_terminal], stock.env)
    console.expect("guest# ")
    console.run(f"echo {SECRET} >/tmp/secret")
    console.close()
    return domid


def attempt(stock, name, domid):
    return stock.root(COMMANDS[name][0].format(id=domid), stdin=SECRET)


def test_the_probe_finds_the_secret(stock, domid):
    assert "FOUND" in attempt(stock, "map", domid).stdout
    absent = stock.root(f"./xen-probe scan {domid}", stdin=f"not-{SECRET}", check=False)
    assert "the text is not in them" in absent.stdout


def test_a_save_holds_the_secret(stock, domid):
    attempt(stock, "save", domid)
    stock.root("grep -qFf - /tmp/saved && rm /tmp/saved", stdin=SECRET)


def test_xenctx_reads_the_registers(stock, domid):
    assert "rip:" in attempt(stock, "xenctx", domid).stdout


@pytest.mark.full
def test_a_core_dump_holds_the_secret(stock, domid):
    stock.root(COMMANDS["dump-core"][0].format(id=domid), timeout=1200)
    stock.root("grep -qFf - /tmp/core && rm /tmp/core", stdin=SECRET)


def test_xl_creates_a_domain_and_every_call_on_it_works(stock, domid):
    attempt(stock, "create", domid)
    results = outcomes(stock.root("./xen-probe calls $(xl domid another)").stdout)
    assert {call: results[call] for call in FORBIDDEN_CALLS} == dict.fromkeys(FORBIDDEN_CALLS, "ok")


@pytest.mark.full
def test_a_crash_prints_the_guests_registers(stock, domid, tmp_path):
    stock.put(kernels.faulting(tmp_path / "faulting", REGISTER_MARK))
    config = 'name="faulting"; type="pvh"; kernel="faulting"; memory=32; on_reboot="destroy"'
    stock.root("cat >faulting.cfg; xl create faulting.cfg", stdin=config)
    eventually("the dump", lambda: f"{REGISTER_MARK:x}" in stock.serial())


def test_the_conformance_suite_gets_its_controls(stock, taken_controls):
    taken_controls.update(take_controls(stock))
    assert taken_controls["pvh"]["XEN_DOMCTL_destroydomain"] == "ok"


def test_dom0_can_write_the_sleep_register(stock, domid):
    """Last, since it switches the host off."""
    stock.root(f"(sleep 1; {WRITE_SLEEP_PORT}) >/dev/null 2>&1 &")
    eventually("the host to go off", stock.is_off)
