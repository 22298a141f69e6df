"""sd:vmwall passes a flow, or not, by the program that is behind it."""

import re

import pytest

from rig.lab import GUEST, eventually

pytestmark = pytest.mark.full

RULES = """
allow /usr/bin/curl out tcp 80
allow /usr/bin/bash out udp 514
allow /usr/sbin/nginx in tcp 80
allow /usr/bin/python3 in 22
"""


def test_a_listed_program_passes_and_another_to_the_same_port_does_not(lab, alice, tmp_path):
    def blocked(pattern):
        texts = [text for _, kind, vm, text in alerts() if (kind, vm) == ("blocked-flow", "web")]
        return any(re.fullmatch(rf"\d+ {pattern}", text) for text in texts)

    def fetch(program):
        return web.attempt(f"{program} -sm 8 {peer}")[1].endswith("page")

    rules, alerts = tmp_path / "rules", alice.alerts_from_now()
    rules.write_text(RULES)
    alice.ssc("create", "sd:vmwall", f"config={rules}")
    unset = dict.fromkeys(["kernel", "ramdisk", "cmdline"])
    disk = [f"vdev=xvda, format=raw, target={GUEST / 'debian.img'}"]
    alice.create("web", **unset, disk=disk, vif=["backend=vmwall"], memory=512)
    server = alice.boot("server", vif=[""])
    server.run("cd /tmp; echo page >index.html; httpd; httpd -p 81")
    web = alice.shell("web", "root@.*# ")
    peer, address = server.address(), web.address()
    assert not fetch("curl")
    assert [kind for _, kind, _, _ in alerts()] == ["unreadable"]

    alice.ssc("grant", "vmwall", "web", "KERN_MEM")
    eventually("nginx", lambda: lab.http_status(address) == 200)
    web.run("cp /usr/bin/curl /tmp/curl")
    assert fetch("curl") and not fetch("/tmp/curl")
    assert blocked(f"/tmp/curl out tcp 80 to {peer}")
    assert web.attempt(f"curl -sm 3 {peer}:81")[0] != 0
    assert blocked(f"/usr/bin/curl out tcp 81 to {peer}")
    assert web.attempt(f"ping -c1 -W3 {peer}")[0] != 0
    assert "SSH" not in server.attempt(f"timeout 5 nc {address} 22")[1]
    assert blocked(rf"/usr/\S+ in tcp 22 from {peer}")

    def datagrams():
        return int(server.run("awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp"))

    before = datagrams()
    for port in (515, 514):
        web.run(f"(echo; read -t 2 <&1; :) >/dev/udp/{peer}/{port}")
    assert datagrams() == before + 1 and blocked(f"/usr/bin/bash out udp 515 to {peer}")

    rules.write_text("allow /tmp/curl sideways")
    assert "rules:1: " in alice.refused("sd", "configure", "vmwall", rules)
    assert fetch("curl")
    rules.write_text("allow /tmp/curl\nallow ping\nallow * in 22")
    alice.ssc("sd", "configure", "vmwall", rules)
    assert fetch("/tmp/curl") and not fetch("curl")
    web.run(f"ping -c1 -W3 {peer}")
    assert "SSH" in server.attempt(f"timeout 5 nc {address} 22")[1]

    alice.ssc("destroy", "vmwall")
    assert not fetch("/tmp/curl")
    alice.ssc("create", "sd:vmwall", f"config={rules}")
    alice.ssc("grant", "vmwall", "web", "KERN_MEM")
    eventually("service to return", lambda: fetch("/tmp/curl"))
    assert not fetch("curl")
    alice.destroy_all()
    alice.delete_volumes()
