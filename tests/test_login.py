"""P5: a login is refused, naming the cause, whatever Sdom0 or the network substitutes."""

import contextlib
import datetime
import os
import shutil
import ssl
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rig.lab import eventually, run, tool
from rig.relay import Relay
from rig.tenant import Tenant


@pytest.fixture
def relay(lab, alice):
    """Shown to be harmless before each test makes it dishonest."""
    with Relay(lab.address) as relay:
        alice.ssc("login", relay.address)
        relay.honest = dict(relay.requests)
        relay.requests.clear()
        yield relay


def refusal(alice, relay):
    error = alice.refused("login", relay.address)
    assert "login" in alice.refused("--host", relay.address, "list")
    return error


def on_quote(relay, change):
    def rewrite(kind, request, reply):
        if kind == "quote":
            change(reply["Ok"], request["nonce"])
        return reply

    relay.rewrite = rewrite


def test_no_trust_root(lab, relay, alice, tmp_path):
    newcomer = Tenant(lab, "alice", tmp_path / "home")
    newcomer.home.mkdir(mode=0o700)
    shutil.copy(alice.home / "key.pem", newcomer.home)
    assert "no trust root" in newcomer.refused("login", relay.address)
    assert relay.requests == []
    newcomer.ssc("trust", "add", lab.folder / "trust.json")
    newcomer.ssc("login", relay.address)


def test_a_replayed_quote(relay, alice):
    recorded = relay.ask_host(relay.honest["quote"])["Ok"]
    on_quote(relay, lambda evidence, _: evidence.update(recorded))
    assert "the quote is replayed" in refusal(alice, relay)
    assert [kind for kind, _ in relay.requests] == ["quote"]


def test_a_replayed_ticket(relay):
    assert relay.ask_host(relay.honest["open"])["Err"]["cause"] == "bad-signature"


def test_a_substituted_domb_key(relay, alice):
    key = Ed25519PrivateKey.generate().public_key().public_bytes_raw().hex()
    on_quote(relay, lambda evidence, _: evidence.update(domb_key=key))
    assert "domB's key (PCR 12)" in refusal(alice, relay)


def test_a_quote_from_an_unenrolled_tpm(relay, alice, tmp_path):
    """The host shows its real certificate, and a fresh quote from another TPM."""
    sockets = ["--server", "type=unixio,path=tpm", "--ctrl", "type=unixio,path=tpm.ctrl"]
    swtpm = [*tool("swtpm"), "socket", "--tpm2", "--tpmstate", "dir=.", *sockets]
    env = {**os.environ, "TPM2TOOLS_TCTI": "swtpm:path=tpm"}

    def tpm2(words):
        run([*tool("tpm2"), *words.split()], cwd=tmp_path, env=env)

    def forge(evidence, nonce):
        tpm2(f"quote -c ak -g sha256 -l sha256:0,2,4,12 -q {nonce} -m attest -s signature")
        for part in ("attest", "signature"):
            evidence["quote"][part] = (tmp_path / part).read_bytes().hex()

    with subprocess.Popen([*swtpm, "--flags", "not-need-init,startup-clear"], cwd=tmp_path) as tpm:
        try:
            eventually("swtpm", (tmp_path / "tpm.ctrl").exists)
            attributes = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign"
            tpm2(f"createprimary -C e -G ecc256:ecdsa-sha256:null -a {attributes} -c ak")
            on_quote(relay, forge)
            assert "the host's TPM is not the enrolled one" in refusal(alice, relay)
        finally:
            tpm.kill()


@pytest.mark.full
def test_a_host_that_is_not_enrolled(lab, alice):
    lab.root("sscadm host unenrol")
    try:
        assert "not enrolled" in alice.refused("login", lab.address)
    finally:
        (lab.h1 / "enrolled.done").unlink()
        lab.up()
    alice.login()


def test_a_relay_that_ends_tls_with_its_own_key(relay, alice, tmp_path):
    key, now = Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=ssc")
    lifetime = (now - datetime.timedelta(1), now + datetime.timedelta(1))
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *lifetime).sign(
        key, None
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    (tmp_path / "pem").write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    overheard = []

    def hijack(tenant):
        with contextlib.suppress(OSError), context.wrap_socket(tenant, server_side=True) as tls:
            overheard.append(tls.recv(1000))

    relay.hijack = hijack
    error = refusal(alice, relay)
    assert "relay" in error and key.public_key().public_bytes_raw().hex() in error
    assert overheard == []


def test_a_swapped_udom0_image(lab, bob):
    bob.ssc("logout")
    image = "/usr/lib/ssc/udom0-initrd"
    lab.root(f"cp {image} saved; cp /usr/lib/ssc/grub-pvh.elf {image}; truncate -r saved {image}")
    try:
        error = bob.refused("login", lab.address)
    finally:
        lab.root(f"mv saved {image}")
    assert "the Udom0 image on the host's disk is not the release's" in error
    assert not any(domain["tenant"] == "bob" for domain in lab.sscadm("list"))
