"""P4: neither side gets round an MTSD. The conformance suite has each side's hypercalls on one."""

import json
from pathlib import Path

import pytest

from rig.lab import BUILD, GUEST, eventually, run
from rig.tenant import Tenant

pytestmark = pytest.mark.full

WIRE = Path(__file__).parent / "rig/wire.py"


@pytest.fixture(autouse=True)
def tidy(lab, alice):
    yield
    for offer in alice.json("mtsd", "offers"):
        if offer["stage"] not in ("offered", "released"):
            alice.ssc("mtsd", "release", offer["name"])
        if offer["stage"] != "released":
            lab.root(f"sscadm mtsd release alice {offer['name']}")
    for name, vm in alice.vms("--all").items():
        if vm["role"] != "mtsd":
            alice.ssc("destroy", name)
    eventually("the MTSDs to go", lambda: not alice.vms())
    alice.destroy_all()
    alice.delete_volumes()


def report(alice, name, *options):
    return alice.json("mtsd", "report", name, *options)


def sent_by(alice, name):
    found = report(alice, "meter")
    return sum(v["sent_bytes"] for v in found["vms"] if found["names"][str(v["domid"])] == name)


def disk_of(probe, folder):
    (folder / probe).write_bytes((BUILD / "probe" / probe).read_bytes() + bytes(4096))
    return f"{folder / probe},raw,xvda,r"


def pings(shell, count=1):
    return shell.attempt(f"ping -q -A -c{count} -W5 -s1400 198.51.100.254")[0] == 0


def test_the_meter_agrees_with_a_capture_outside(lab, alice, capsys):
    alice.agree("meter")
    shell = alice.boot("web", vif=[""])
    address = shell.address()
    shell.run("(nc -ll -p 9000 -e cat &)")
    assert pings(shell)
    eventually("the meter to count", lambda: sent_by(alice, "web") > 1400)
    before = report(alice, "meter")["total"]
    # A wire carries no merged packets.
    lab.client("ip", "link", "set", "h1", "gso_max_segs", "1")
    try:
        captured = json.loads(lab.client("python3", "-I", WIRE, "h1", address).stdout)
    finally:
        lab.client("ip", "link", "set", "h1", "gso_max_segs", "65535")
    alice.ssc("destroy", "web")

    after = lab.sscadm("mtsd report alice meter")
    metered = {key: after["total"][key] - before[key] for key in before}
    with capsys.disabled():
        print(f"\nmetered  {metered}\ncaptured {captured}")
    assert min(captured["sent_bytes"], captured["received_bytes"]) > 3 << 20
    assert metered == pytest.approx(captured, rel=0.01)
    assert [{k: v for k, v in vm.items() if k != "domid"} for vm in after["vms"]] == [
        after["total"]
    ]
    assert "web" not in json.dumps(after)


def test_both_verify_a_report_offline_and_refuse_a_forged_or_replayed_one(lab, alice, tmp_path):
    alice.agree("meter")
    first, second, forged = (tmp_path / name for name in ("first", "second", "forged"))
    ours = report(alice, "meter", "-o", first)
    theirs = lab.sscadm("mtsd report alice meter -o report")
    second.write_text(lab.root("cat report").stdout)
    assert theirs["sequence"] == ours["sequence"] + 1
    image = run(["sha256sum", BUILD / "release/mtsd-meter"]).stdout.split()[0]
    assert {r["offer"]["manifest"]["sha256"] for r in (ours, theirs)} == {image}
    assert alice.json("attest", "meter")["vm"]["ramdisk"] == image

    # Neither of these verifiers has a key or a login.
    auditor, trust = Tenant(lab, "auditor", tmp_path / "home"), lab.folder / "trust.json"
    assert "trust" in auditor.refused("mtsd", "verify", first)
    auditor.ssc("trust", "add", trust)
    for verifier in (
        [BUILD / "bin/ssc", "mtsd", "verify"],
        [BUILD / "bin/sscadm", "mtsd", "verify", "--trust", trust, "--state", tmp_path],
    ):

        def error(*words, verifier=verifier):
            done = run([*verifier, *words], env=auditor.env, check=False)
            assert bool(done.returncode) == bool(done.stderr)
            return done.stderr

        forged.write_text(first.read_text().replace('sent_bytes\\":0', 'sent_bytes\\":7'))
        assert "forged" in error(forged)
        other_quote = {
            **json.loads(first.read_text()),
            "evidence": json.loads(second.read_text())["evidence"],
        }
        forged.write_text(json.dumps(other_quote))
        assert "does not attest" in error(forged)
        assert [error(first), error(second)] == ["", ""]
        assert "replayed" in error(first) and "replayed" in error(second)
        assert error(first, "--again") == ""


def test_it_needs_both_signatures_to_start_and_to_end(lab, alice, bob):
    assert "not offered" in alice.refused("mtsd", "accept", "meter")
    lab.root("sscadm mtsd offer alice mtsd:meter")
    assert "not offered" in bob.refused("mtsd", "accept", "meter")
    assert "every vif" in alice.ssc("mtsd", "offers").stdout and not alice.vms()
    lab.root("sscadm mtsd offer alice mtsd:meter")
    assert "changed since you read it" in alice.refused("mtsd", "accept", "meter")
    alice.ssc("mtsd", "offers")
    alice.create("early", "-p", vif=[""])
    assert "first stop early" in alice.refused("mtsd", "accept", "meter")
    alice.ssc("destroy", "early")

    image = "/usr/lib/ssc/mtsd-meter"
    lab.root(f"cp {image} genuine; printf x | dd of={image} bs=1 seek=999 conv=notrunc")
    try:
        assert "not the release's" in alice.refused("mtsd", "accept", "meter")
        lab.root("sscadm mtsd offer alice mtsd:meter")
        alice.ssc("mtsd", "offers")
        assert "not of this release" in alice.refused("mtsd", "accept", "meter")
    finally:
        lab.root(f"cp genuine {image}")
    alice.agree("meter")
    assert "release it first" in lab.root("sscadm mtsd offer alice meter", check=False).stderr

    shell = alice.boot("web", vif=[""])
    shell.address()
    for _ in range(2):
        lab.root("sscadm mtsd release alice meter")
    before = sent_by(alice, "web")
    assert pings(shell, 10)
    eventually("the meter to count", lambda: sent_by(alice, "web") >= before + 14000)
    assert "is released" in alice.ssc("mtsd", "release", "meter").stdout
    assert pings(shell) and report(alice, "meter")["condition"] == "released"
    alice.ssc("reboot", "web")
    shell.expect("guest ready.*guest# ")
    shell.address()
    assert pings(shell) and alice.vms().keys() == {"web"}


def test_the_tenant_cannot_touch_the_meter_or_go_round_it(lab, alice, tmp_path):
    alice.agree("meter")
    alice.ssc("mtsd", "release", "meter")
    for verb in ("pause", "shutdown", "reboot", "destroy", "console", "dmesg"):
        assert "is an MTSD" in alice.refused(verb, "meter")
    (tmp_path / "open.nft").write_text(
        "table inet t {\nchain c { type filter hook forward priority 0; }\n}\n"
    )
    for words in (
        ("dump-core", "meter", tmp_path / "core"),
        ("sd", "call", "meter", "anything"),
        ("sd", "configure", "meter", tmp_path / "open.nft"),
    ):
        assert "is an MTSD" in alice.refused(*words)
    assert "named meter" in alice.refused("create", "sd:firewall", "name=meter")

    # Straight, through an SD of her own, and from an SD.
    alice.ssc("create", "sd:firewall", f"config={tmp_path / 'open.nft'}")
    ways = {
        "bare": {"vif": [""]},
        "walled": {"vif": ["backend=firewall"]},
        "sd": {"vif": [""], "role": "sd"},
    }
    shells = {name: alice.boot(name, **settings) for name, settings in ways.items()}
    for name, shell in shells.items():
        shell.address()
        assert pings(shell, 10)
        eventually(f"{name}'s count", lambda name=name: sent_by(alice, name) >= 14000)
    meter = alice.vms()["meter"]["domid"]
    assert lab.root("xenstore-list backend/vif").stdout.split() == [str(meter)]

    lab.root(f"sscadm pause {meter}")
    assert report(alice, "meter")["condition"] == "paused-by-operator"
    lab.root(f"sscadm evict {meter}")
    stopped = report(alice, "meter")
    assert (stopped["condition"], stopped["operator_stops"]) == ("stopped-by-operator", 1)
    assert not pings(shells["bare"])
    assert "is not running" in alice.refused("create", alice.config("new", vif=[""]))
    assert "is an MTSD" in alice.refused("create", "sd:switch", "name=meter")

    alice.ssc("mtsd", "accept", "meter")
    for shell in shells.values():
        eventually("traffic", lambda shell=shell: pings(shell))
    again = report(alice, "meter")
    assert (again["condition"], again["operator_stops"]) == ("running", 1)
    assert again["total"]["sent_bytes"] > stopped["total"]["sent_bytes"]


def test_a_guest_cannot_bury_the_meter_in_tiny_segments(alice, tmp_path):
    alice.agree("meter")
    shell = alice.boot("web", vif=[""], disk=[disk_of("splinters", tmp_path)])
    shell.address()
    shell.run("cat /dev/xvda >/tmp/x; chmod +x /tmp/x; /tmp/x")
    eventually("the meter to count", lambda: sent_by(alice, "web") > 8 * 60000)
    found = report(alice, "meter")
    assert found["failures"] == 0 and found["total"]["sent_packets"] < 8 * 256 + 100


def test_compliance_tells_the_provider_only_its_verdict(lab, alice, tmp_path):
    code = tmp_path / "code"
    alice.ssc("sd", "hash", GUEST / "vmlinuz", GUEST / "initrd", "-o", code)
    alice.agree("compliance", code)
    alice.ssc("mtsd", "database", "compliance", tmp_path / "fetched")
    assert (tmp_path / "fetched").read_bytes() == code.read_bytes()
    assert "only the release's SDs" in alice.refused("create", alice.config("hide", role="sd"))

    shell = alice.boot("web", disk=[disk_of("unlisted", tmp_path)])
    assert alice.json("grants") == [
        {"sd": "compliance", "vm": "web", "rights": ["KERN_MEM", "MONITOR"]}
    ]
    assert "is an MTSD" in alice.refused("revoke", "compliance", "web")
    alice.ssc("reboot", "web")
    shell.expect("guest ready.*guest# ")
    clean = lab.sscadm("mtsd report alice compliance")
    assert clean["finding"] == "clean"

    # Neither the tenant nor a monitor of hers can fill a stopped MTSD's place.
    lab.root(f"sscadm evict {alice.vms()['compliance']['domid']}")
    alice.ssc("unpause", "--unmonitored", "web")
    alice.ssc("create", "sd:patagonix", f"config={code}")
    alice.ssc("grant", "patagonix", "web", "MONITOR", "KERN_MEM")
    alice.ssc("revoke", "patagonix", "web")
    assert alice.vms()["web"]["state"] == "paused-by-sd"

    # Nor can the operator give it another database. It takes the right one once that is back.
    stored = f"/var/lib/ssc/mtsd/{clean['offer']['manifest']['database']['sha256']}"
    lab.root(f"printf xx | dd of={stored} bs=1 seek=99 conv=notrunc")
    assert "is not the offer's" in alice.refused("mtsd", "accept", "compliance")
    assert "is not the offer's" in alice.refused("mtsd", "database", "compliance", tmp_path / "bad")
    assert alice.vms()["web"]["state"] == "paused-by-sd"
    lab.root(f"cp code {stored}")

    assert shell.run("cat /dev/xvda >/tmp/x; chmod +x /tmp/x; /tmp/x").endswith("ran")
    violated = lab.sscadm("mtsd report alice compliance")
    changed = {key for key in violated if violated[key] != clean[key]}
    assert changed == {"nonce", "time", "sequence", "operator_stops", "finding"}
    assert violated["finding"] == "violated"
    [detail] = report(alice, "compliance")["violations"]
    assert detail.startswith("web: ") and "/tmp/x reached unknown user code" in detail

    lab.root("sscadm mtsd release alice compliance")
    alice.ssc("mtsd", "release", "compliance")
    eventually("it to go", lambda: "compliance" not in alice.vms())
    assert shell.run("/tmp/x").endswith("ran") and alice.json("grants") == []


def test_a_reboot_of_the_host_does_not_free_the_tenant(lab, alice):
    alice.agree("meter")
    lab.kill()
    lab.up()
    alice.login()
    assert "ssc mtsd accept meter" in alice.refused("create", alice.config("web", vif=[""]))
    alice.ssc("mtsd", "accept", "meter")
    alice.create("web", "-p", vif=[""])


def test_a_vm_that_was_saved_before_an_agreement_is_covered_once_restored(alice, tmp_path):
    shell = alice.boot("web", vif=[""])
    shell.address()
    alice.ssc("save", "web", tmp_path / "web.save")
    alice.agree("meter")
    assert "is an MTSD" in alice.refused("save", "meter", tmp_path / "meter.save")
    alice.ssc("restore", tmp_path / "web.save")
    shell = alice.shell("web", prompt="")
    shell.run("until ping -c1 -W1 198.51.100.254; do :; done")
    assert pings(shell, 20)
    eventually("the meter to count", lambda: sent_by(alice, "web") > 20 * 1400)
