"""Addresses by DHCP, source filtering, and tenants kept apart."""

import ipaddress

import pytest

pytestmark = pytest.mark.full

MAC = "00:16:3e:00:00:10"
OUTSIDE = "198.51.100.254"


@pytest.fixture(scope="module")
def guests(alice, bob):
    """Both tenants use the same MAC address."""
    for tenant in (alice, bob):
        tenant.create("web", vif=[f"mac={MAC}"])
    return alice.shell("web"), bob.shell("web")


def reaches(shell, address, options=""):
    return shell.attempt(f"ping -c2 -i0.3 -W2 {options} {address}")[0] == 0


def test_each_tenant_gets_its_own_addresses(guests, alice, bob):
    for shell, tenant in zip(guests, (alice, bob), strict=True):
        assert tenant.vms()["web"]["addresses"] == [shell.address()]
        own = ipaddress.ip_network(tenant.json("info")["account"]["addresses"])
        assert ipaddress.ip_address(shell.address()) in own


def test_a_guest_reaches_the_outside_but_not_another_tenant_or_sdom0(lab, guests):
    hers, his = guests
    assert hers.address() != his.address()
    assert reaches(hers, OUTSIDE) and reaches(his, OUTSIDE)
    assert not reaches(hers, his.address())
    assert reaches(hers, "192.0.2.1")
    assert "SSH-" in lab.root("timeout 5 head -1 </dev/tcp/192.0.2.1/22").stdout
    assert "SSH-" not in hers.attempt("nc -w2 192.0.2.1 22 </dev/null")[1]


def test_a_tenants_own_vms_exchange_full_size_packets(alice, guests):
    peer = alice.boot("peer", vif=[""])
    assert reaches(guests[0], peer.address(), "-s 1472")


def test_a_forged_source_goes_nowhere(lab, guests):
    hers, _ = guests

    def echo_requests_heard():
        counters = lab.client("grep", "^Icmp:", "/proc/net/snmp").stdout.splitlines()
        return int(dict(zip(*(line.split() for line in counters), strict=True))["InEchos"])

    before = echo_requests_heard()
    assert reaches(hers, OUTSIDE, f"-I {hers.address()}")
    assert (heard := echo_requests_heard()) > before
    hers.run("ip address add 192.0.2.99/32 dev eth0")
    reaches(hers, OUTSIDE, "-I 192.0.2.99")
    hers.run("ip address del 192.0.2.99/32 dev eth0 && ip link set eth0 down")
    hers.run("ip link set eth0 address 00:16:3e:00:00:99 && ip link set eth0 up")
    hers.run("ip route add default via 192.0.2.1")
    reaches(hers, OUTSIDE)
    assert echo_requests_heard() == heard
