"""examples/shop from `apply` to `delete`. Each test starts where the one before has ended."""

import secrets

import pytest

from rig.lab import CHECKOUT, eventually

SHOP = CHECKOUT / "examples/shop"
PROGRAM = SHOP / "shop.ssc"
SDS = ("fw", "ids", "crypt", "scan")
MARKER = secrets.token_hex(16)
SENT = "$(cat /sys/class/net/eth0/statistics/tx_bytes)"


@pytest.fixture(scope="module")
def before(alice):
    alice.ssc("volume", "create", "shop-data", "64M", "--for", "crypt")
    yield alice.holdings_at_rest()
    alice.destroy_all()
    alice.delete_volumes()


@pytest.fixture(scope="module")
def web(alice, before):
    plan = alice.ssc("apply", "--dry-run", PROGRAM).stdout
    assert "create web, xvda through crypt, vif0 through ids" in plan and not alice.vms()
    alice.ssc("apply", PROGRAM)
    shell = alice.shell("web")
    shell.run("cd /tmp; echo shop | tee index.html admin x.bak; httpd; httpd -p 22")
    shell.ip = shell.address()
    return shell


def test_five_domains_run_and_a_second_apply_changes_nothing(alice, web):
    domids = {name: vm["domid"] for name, vm in alice.vms().items()}
    assert domids.keys() == {"web", *SDS}
    assert all(domids[sd] < domids["web"] for sd in SDS)
    assert alice.json("grants") == [{"sd": "scan", "vm": "web", "rights": ["KERN_MEM", "VCPU"]}]
    assert "Nothing to do" in alice.ssc("apply", PROGRAM).stdout
    assert {name: vm["domid"] for name, vm in alice.vms().items()} == domids


def test_the_firewall_passes_port_80_alone_and_reloads_live(lab, alice, web, tmp_path):
    assert lab.http_status(web.ip) == 200
    assert lab.http_status(f"{web.ip}:22", seconds=3) == 0

    rules = (SHOP / "firewall.nft").read_text()
    (tmp_path / "open.nft").write_text(rules.replace(" http ", " { ssh, http } "))
    (tmp_path / "bad.nft").write_text(rules.replace("arp accept", "arp acept"))
    alice.ssc("sd", "configure", "fw", tmp_path / "open.nft")
    assert "bad.nft:5" in alice.refused("sd", "configure", "fw", tmp_path / "bad.nft")
    assert lab.http_status(f"{web.ip}:22") == 200

    assert "-> configure fw" in alice.ssc("apply", PROGRAM).stdout
    assert lab.http_status(f"{web.ip}:22", seconds=3) == 0


def test_no_name_of_a_file_leaves_the_firewall_open(lab, alice, web, tmp_path):
    for name in ("rules[1].nft", "README"):
        (tmp_path / name).write_text((SHOP / "firewall.nft").read_text())
    assert "rename rules[1].nft" in alice.refused("sd", "configure", "fw", tmp_path)
    (tmp_path / "rules[1].nft").rename(tmp_path / "rules.conf")
    assert "a folder with .nft files" in alice.refused("sd", "configure", "fw", tmp_path)
    assert lab.http_status(f"{web.ip}:22", seconds=3) == 0


def test_only_a_file_that_is_loaded_gives_the_firewall_its_chain(lab, alice, web, tmp_path):
    rules = (SHOP / "firewall.nft").read_text()
    (tmp_path / "old.nft").write_text(rules)
    (tmp_path / "main.nft").write_text(rules.replace("hook forward", "hook input"))
    assert "would filter nothing" in alice.refused("sd", "configure", "fw", tmp_path)
    (tmp_path / "main.nft").write_text('include "./old.nft"\nflush ruleset\n')
    assert "would filter nothing" in alice.refused("sd", "configure", "fw", tmp_path)
    (tmp_path / "main.nft").write_text('flush ruleset\ninclude "./old.nft"\n')
    alice.ssc("sd", "configure", "fw", tmp_path)
    assert lab.http_status(f"{web.ip}:22", seconds=3) == 0
    assert "-> configure fw" in alice.ssc("apply", PROGRAM).stdout


@pytest.mark.full
def test_the_ids_alerts_and_drops_across_segments(lab, alice, web):
    alerts = alice.alerts_from_now()
    assert lab.http_status(web.ip, "/admin") == 200
    ((sd, kind, vm, text),) = eventually("the alert", alerts)
    assert (sd, kind, vm) == ("ids", "intrusion", "web") and text.startswith("[1000001]")

    assert "shop" in web.run("wget -qO- localhost/x.bak || wget -qO- 127.0.0.1/x.bak")
    assert lab.http_status(web.ip, "/x.bak", seconds=3) == 0

    def in_two_segments(first, second):
        script = (
            f"exec 3<>/dev/tcp/{web.ip}/80; printf 'GET {first}' >&3; sleep 0.5; "
            f"printf '{second} HTTP/1.0\\r\\n\\r\\n' >&3; timeout 4 head -1 <&3"
        )
        return lab.client("bash", "-c", script, check=False).stdout

    assert "200 OK" in in_two_segments("/index.h", "tml")
    assert in_two_segments("/x.b", "ak") == ""
    assert any("[1000002]" in text and "dropped" in text for *_, text in alerts())


def test_a_rule_that_does_not_load_is_named_and_the_old_rules_stay(lab, alice, web, tmp_path):
    (tmp_path / "new.rules").write_text(
        'alert tcp any any -> any any (content:"a"; sid:1;)\n\n'
        'alert tcp any any -> any any (contnet:"b"; sid:2;)\n'
        "alert tcp $NOWHERE any -> any any (sid:3;)\n"
    )
    error = alice.refused("sd", "configure", "ids", tmp_path / "new.rules")
    assert "new.rules:3" in error and "contnet" in error and "new.rules:4" in error
    assert lab.http_status(web.ip, "/x.bak", seconds=3) == 0
    assert lab.http_status(web.ip) == 200


def test_sdom0_cannot_point_a_device_away_from_its_sd(lab, alice, web):
    vms = alice.vms()
    home = f"/local/domain/{vms['web']['domid']}"
    nodes = [
        *(
            f"{home}/device/{d}/{n}"
            for d in ("vbd/51712", "vif/0")
            for n in ("backend", "backend-id")
        ),
        f"{home}/device/vbd/51728/backend-id",
        f"/local/domain/{vms['ids']['domid']}/backend/vif/{vms['web']['domid']}/0/state",
        f"/local/domain/{vms['crypt']['domid']}/backend/vbd/{vms['web']['domid']}/51712/state",
    ]
    script = "; ".join(
        f"xenstore-write {node} 0 && echo {node}" for node in [*nodes, "data/control"]
    )
    assert lab.root(script).stdout.split() == ["data/control"]
    lab.root("xenstore-rm data/control")
    for command in ("block-detach {} xvda", "network-detach {} 0", "network-attach {}"):
        lab.root(f"timeout 20 xl {command.format(vms['web']['domid'])}", check=False)
    assert not lab.root(
        f"xenstore-ls -f /local/domain/0/backend | grep {home}/", check=False
    ).stdout

    web.run(f"echo {MARKER} | dd of=/dev/xvda conv=fsync")
    assert (
        lab.root(f"grep -c {MARKER} {alice.volume_file('shop-data')}", check=False).stdout == "0\n"
    )
    assert lab.http_status(web.ip) == 200
    assert lab.http_status(f"{web.ip}:22", seconds=3) == 0


@pytest.mark.full
@pytest.mark.parametrize("sd", ["fw", "ids"])
def test_a_dead_network_sd_passes_nothing_and_its_successor_serves(lab, alice, web, sd):
    web.run("head -c 20000000 /dev/zero >big")
    load = f"for i in $(seq 30); do curl -s -m 2 -o /dev/null http://{web.ip}/big; done"
    with lab.in_background("client", "--", "bash", "-c", load):
        web.run(f"n={SENT}; until [ {SENT} -gt $((n + 300000)) ]; do sleep 0.2; done")
        alice.ssc("destroy", sd)
        assert lab.http_status(web.ip, seconds=3) == 0
        alice.ssc("apply", PROGRAM)
    eventually("the shop to answer", lambda: lab.http_status(web.ip, seconds=3) == 200)
    assert lab.http_status(f"{web.ip}:22", seconds=3) == 0
    assert lab.http_status(web.ip, "/x.bak", seconds=3) == 0


@pytest.mark.full
def test_writes_wait_for_a_dead_storage_sd_and_then_go_on(alice, web):
    web.run(f"echo {MARKER} | dd of=/dev/xvda conv=fsync; head -c 524288 /dev/zero >big")
    loop = "while [ ! -e stop ] && dd if=big of=/dev/xvda bs=64k seek=1 count=8 conv=fsync 2>log"
    web.run(
        f"({loop}; do echo >>rounds; done; echo >ended) & until [ -s rounds ]; do sleep 0.2; done"
    )
    alice.ssc("destroy", "crypt")
    first, second = web.run("sleep 1; wc -l <rounds; sleep 2; wc -l <rounds").split()
    assert first == second
    alice.ssc("apply", PROGRAM)
    web.run(f"until [ -e ended ] || [ $(wc -l <rounds) -gt {second} ]; do sleep 0.2; done")
    web.run("[ ! -e ended ]")
    web.run("touch stop; wait")
    assert MARKER in web.run("dd if=/dev/xvda count=1 iflag=direct | head -1")


def test_delete_leaves_the_volume_and_nothing_else(lab, alice, before, web, tmp_path):
    alice.ssc("delete", PROGRAM)
    assert not alice.vms("--all")
    lab.await_holdings(before)
    alice.ssc("volume", "export", "shop-data", tmp_path / "data")
    assert (tmp_path / "data").read_bytes().startswith(MARKER.encode())
