"""What sd:firewall passes, and what Sdom0 can capture behind sd:tls and sd:switch."""

import contextlib
import secrets

import pytest

from rig.lab import eventually, run, tool

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()


@contextlib.contextmanager
def capture(lab):
    """Gives a function that, afterwards, tells which of some texts were seen."""
    lab.root(
        "rm -f /tmp/seen; systemd-run -u capture timeout 600 "
        "tcpdump -Z root -i any -U --immediate-mode -w /tmp/seen not port 22"
    )
    lab.root("until [ -e /tmp/seen ]; do sleep 0.2; done")
    try:
        yield lambda *texts: [
            t for t in texts if lab.root(f"grep -qF {t} /tmp/seen", check=False).returncode == 0
        ]
    finally:
        lab.root("systemctl stop capture")


def serve(shell):
    """Starts a web server, and returns its page."""
    page = secrets.token_hex(16)
    shell.run(f"cd /tmp; echo {page} >index.html; httpd")
    return page


def revive(alice, sd, *create, is_up):
    """Nothing passes while it is dead, and the guest needs no reboot."""
    alice.ssc("destroy", sd)
    assert not is_up()
    alice.ssc("create", f"sd:{sd}", *create)
    eventually("service to return", is_up)


@pytest.mark.parametrize("family", ["bridge", "inet"])
def test_a_stateful_firewall_filters_both_ways_from_its_first_rules(lab, alice, tmp_path, family):
    (tmp_path / "rules").write_text(f"""
        table {family} filter {{
            chain forward {{
                type filter hook forward priority 0;
                ct state established accept
                tcp dport != 80 drop
            }}
        }}
    """)
    alice.ssc("create", "sd:firewall", f"config={tmp_path}/rules")
    for name, vif in (("inside", "backend=firewall"), ("bare", "")):
        alice.create(name, vif=[vif])
    inside, bare = shells = [alice.shell(name) for name in ("inside", "bare")]
    for shell in shells:
        serve(shell)
        shell.run("httpd -p 22")
    for shell, expected in ((inside, [200, 0]), (bare, [200, 200])):
        ip = shell.address()
        assert [lab.http_status(f"{ip}:{port}", seconds=5) for port in (80, 22)] == expected
    inside.run(f"wget -qO- {bare.address()}")
    assert inside.attempt(f"timeout 5 wget -qO- {bare.address()}:22")[0] != 0


def test_the_guest_speaks_plain_tcp_and_sdom0_sees_tls(lab, alice, tmp_path):
    cert, subject = (
        tmp_path / "shop.pem",
        ["-subj", "/CN=shop", "-addext", "subjectAltName=DNS:shop"],
    )
    key = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-noenc",
        "-keyout",
        tmp_path / "shop.key",
    ]
    run([*tool("openssl"), "req", "-config", "/dev/null", "-x509", *key, *subject, "-out", cert])
    (tmp_path / "tls.conf").write_text(
        "accept 443 80 cert=shop.pem key=shop.key\n"
        "connect 8080 443 ca=shop.pem name=shop\n"
        "connect 8081 443 ca=shop.pem name=impostor\n"
    )
    alice.ssc("create", "sd:tls", f"config={tmp_path}")
    for name, vif in (("shop", "backend=tls"), ("buyer", "backend=tls"), ("bare", "")):
        alice.create(name, vif=[vif])
    shop, buyer, bare = (alice.shell(name) for name in ("shop", "buyer", "bare"))
    hidden, shown, address = serve(shop), serve(bare), shop.address()
    buyer.address()

    def fetch():
        curl = ["curl", "-s", "-m", "10", "--cacert", cert, "--resolve", f"shop:443:{address}"]
        return lab.client(*curl, "https://shop/", check=False).stdout.strip()

    with capture(lab) as seen:
        assert fetch() == hidden
        assert buyer.run(f"wget -qO- {address}:8080") == hidden
        assert buyer.attempt(f"timeout 10 wget -qO- {address}:8081")[0] != 0
        assert buyer.attempt(f"timeout 3 wget -qO- {bare.address()}")[0] != 0
        assert lab.http_status(address, seconds=3) == 0
        assert lab.http_status(bare.address()) == 200
    assert seen(hidden, shown) == [shown]

    shop.run("(for i in $(seq 600); do timeout 1 wget -qO- 192.0.2.1:8080; done >/dev/null 2>&1 &)")
    revive(alice, "tls", f"config={tmp_path}", is_up=lambda: fetch() == hidden)


def test_a_private_network_never_reaches_sdom0_or_another_network(lab, alice):
    for name, network in (("one", "back"), ("two", "back"), ("stranger", "other")):
        alice.create(name, vif=["", f"network={network}"])
    one, two, stranger = shells = [alice.shell(name) for name in ("one", "two", "stranger")]
    for number, shell in enumerate(shells, 1):
        shell.run(f"ip address add 10.9.0.{number}/24 dev eth1; ip link set eth1 up")
    hidden, shown = serve(one), serve(two)
    two.address()

    with capture(lab) as seen:
        assert two.run("wget -qO- 10.9.0.1") == hidden
        assert one.run(f"ip -4 address show eth0; wget -qO- {two.address()}").endswith(shown)
        assert stranger.attempt("ping -c2 -W2 10.9.0.1")[0] != 0
    assert seen(hidden, shown) == [shown]
    assert "is back" in alice.ssc("sd", "call", "switch", "macs").stdout

    one.run("(ping -q -i 0.02 -s 1400 -w 120 10.9.0.2 >/dev/null &)")
    revive(alice, "switch", is_up=lambda: two.attempt("ping -c1 -W2 10.9.0.1")[0] == 0)
