"""Who may speak to the controller, and how the controller reaches etcd."""

import ipaddress
import json
import socket

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from cloud.members import Fault, Member, certificate, demand, report
from rig.lab import eventually


def test_only_members_are_heard_and_only_dashboards_place(cloud):
    cloud.add(h1=report(4000))
    plane, file = cloud.plane, cloud.plane.folder / "h1.invitation"
    assert file.stat().st_mode & 0o777 == 0o600
    h1, invitation = Member(file), json.loads(file.read_text())
    assert h1.hosts().keys() == {"h1", "dashboard"}
    assert "placed" in cloud.dashboard.place("p", demand(vm=100))
    for attempt in (lambda: h1.place("q", demand(vm=100)), lambda: h1.about("release", "p")):
        with pytest.raises(Fault, match="only a dashboard host"):
            attempt()

    key = ed25519.Ed25519PrivateKey.generate()
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    (forged := plane.folder / "forged").write_text(json.dumps(invitation | {"key": pem}))
    with pytest.raises(Fault, match="no controller answers"):
        Member(forged).call("hosts")

    leader = plane.addresses[plane.leader()].split(":")
    idlers = [socket.create_connection(leader, 5) for _ in range(33)]
    assert idlers[-1].recv(1) == b"" and "h1" in Member(file).hosts()

    h1.hosts()
    plane.command("host", "remove", "h1")
    eventually("h1 to go", lambda: "h1" not in cloud.dashboard.hosts(), 30)
    for complaint in ("has been removed", "unreachable", "no controller answers"):
        with pytest.raises(Fault, match=complaint):
            h1.call("hosts")
    assert cloud.dashboard.about("locate", "p")["vm"]["lost"]
    cloud.add(h1=report(4000))
    assert not cloud.dashboard.about("locate", "p")["vm"]["lost"]


def test_mistakes_in_setting_up_are_named_and_change_nothing(plane):
    url, other = plane.urls[0], plane.folder / "other"
    assert "ssc-controller init" in plane.refused("run")
    assert "--etcd URL" in plane.refused("init")
    assert f"cannot use etcd at {url}" in plane.refused("init", "--etcd", url)
    plane.start_etcd()
    assert "--address" in plane.refused("init", "--etcd", url)
    assert "is not an address of etcd" in plane.refused(
        "init", "--etcd", url.removeprefix("http://")
    )
    unsafe = url.replace("127.0.0.1", "0.0.0.0")
    assert "or else https" in plane.refused("init", "--etcd", unsafe)
    assert not plane.home.exists()

    plane.init()
    file = plane.invite("h1")
    invitation = file.read_text()
    assert "another key" in plane.refused("init", "--etcd", url, home=other)
    assert "already" in plane.refused("host", "add", "h1", other)
    assert "exists" in plane.refused("host", "add", "h2", file)
    assert "no host h2" in plane.refused("host", "remove", "h2")
    assert not other.exists() and file.read_text() == invitation
    plane.command("init", "--lease", "5")
    first, second = json.loads(invitation), json.loads(plane.invite("h2").read_text())
    assert all(first[part] == second[part] for part in ("cloud", "controllers"))


def credentials(folder):
    """An authority, and one certificate that serves etcd and its clients."""
    folder.mkdir()
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    sha256, signs = hashes.SHA256(), x509.BasicConstraints(True, None)
    files = {
        "ca": certificate(authority, authority, sha256, extensions=[signs]),
        "cert": certificate(key, authority, sha256, "etcd", [address]),
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()),
    }
    for name, pem in files.items():
        (folder / name).write_bytes(pem)
    return {name: folder / name for name in files}


def test_etcd_and_the_controller_check_each_others_certificates(plane, found):
    ours, theirs = (credentials(plane.folder / name) for name in ("ours", "theirs"))
    plane.start_etcd(
        *("--client-cert-auth", f"--trusted-ca-file={ours['ca']}"),
        *(f"--cert-file={ours['cert']}", f"--key-file={ours['key']}"),
        scheme="https",
    )
    plane.urls = [url.replace("http", "https") for url in plane.urls]

    def options(files):
        return [f"--etcd-{name}={file}" for name, file in files.items()]

    for files in (ours | {"ca": theirs["ca"]}, theirs | {"ca": ours["ca"]}):
        assert "cannot use etcd" in plane.refused("init", "--etcd", *plane.urls, *options(files))
    plane.init(*options(ours))
    cloud = found()
    cloud.add(h1=report(4000))
    assert "placed" in cloud.dashboard.place("p", demand(vm=100))
