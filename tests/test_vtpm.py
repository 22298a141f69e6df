"""A stock guest's TPM 2.0: its measurement, its certified key, and its state."""

import base64
import hashlib
import secrets

import pytest

from rig.lab import GUEST, eventually, run, tool

pytestmark = pytest.mark.full

PCRS = "sha256:0,4,8,9"


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()
    alice.delete_volumes()


def boot(alice, **settings):
    shell = alice.boot("vm", vtpm=1, **settings)
    shell.run("cd /tmp; export PATH=$PATH:/usr/bin TPM2TOOLS_TCTI=device:/dev/tpmrm0")
    return shell


def pcr(shell, index):
    return shell.run(f"cat /sys/class/tpm/tpm0/pcr-sha256/{index}").lower()


def fetch(shell, name, folder):
    (folder / name).write_bytes(base64.b64decode(shell.run(f"base64 {name}")))
    return folder / name


def send(shell, file):
    text = base64.b64encode(file.read_bytes()).decode()
    shell.run(f"echo {text} | base64 -d >{file.name}")


def test_the_pcrs_start_with_the_measurement_and_the_stub_goes_with_its_vm(alice):
    shell = boot(alice)
    kernel = hashlib.sha256((GUEST / "vmlinuz").read_bytes()).digest()
    assert pcr(shell, 4) == hashlib.sha256(bytes(32) + kernel).hexdigest()
    attested = alice.json("attest", "vm")["vm"]["vtpm"]["pcrs"]
    assert {index: pcr(shell, index) for index in "0489"} == attested
    assert alice.json("grants") == [{"sd": "vm-vtpm", "vm": "vm", "rights": ["DEVICE"]}]
    alice.ssc("destroy", "vm")
    assert alice.vms("--all") == {}


def test_a_quote_verifies_up_to_the_providers_root(alice, equipped, tmp_path):
    """`ssc attest` goes from the root to the EK, and tpm2-tools from there to the quote."""
    shell = boot(alice, **equipped)
    ek = tmp_path / "certified"
    vtpm = alice.json("attest", "vm", "--ek", ek)["vm"]["vtpm"]
    shell.run("tpm2 createek -G ecc -c ecc.ctx -u ecc; tpm2 readpublic -c 0x81010001 -o rsa")
    assert fetch(shell, "ecc", tmp_path).read_bytes().hex() == vtpm["ecc"]
    assert fetch(shell, "rsa", tmp_path).read_bytes() == ek.read_bytes()

    shell.run("tpm2 createak -C 0x81010001 -G ecc -s ecdsa -c ak.ctx -u ak")
    ak = fetch(shell, "ak", tmp_path)
    name = "000b" + hashlib.sha256(ak.read_bytes()[2:]).hexdigest()
    challenge, nonce = secrets.token_hex(8), secrets.token_hex(8)
    make = ["makecredential", "-T", "none", "-u", ek, "-s", "-", "-n", name, "-o", tmp_path / "c"]
    run([*tool("tpm2"), *make], stdin=challenge)
    send(shell, tmp_path / "c")
    shell.run(
        "tpm2 startauthsession --policy-session -S s && tpm2 policysecret -S s -c e && "
        "tpm2 activatecredential -c ak.ctx -C 0x81010001 -i c -o answer -P session:s"
    )
    assert shell.run("cat answer") == challenge

    (tmp_path / "pcrs").write_bytes(bytes.fromhex("".join(vtpm["pcrs"][i] for i in "0489")))

    def verifies(asked):
        shell.run(f"tpm2 quote -c ak.ctx -l {PCRS} -q {nonce} -m quote -s signature")
        quote, signature = (fetch(shell, name, tmp_path) for name in ("quote", "signature"))
        files = ["-u", ak, "-m", quote, "-s", signature, "-f", tmp_path / "pcrs", "-l", PCRS]
        return run([*tool("tpm2"), "checkquote", *files, "-q", asked], check=False).returncode == 0

    assert verifies(nonce)
    assert not verifies(secrets.token_hex(8))
    shell.run(f"tpm2 pcrextend 9:sha256={'ab' * 32}")
    assert not verifies(nonce)


def test_a_sealed_secret_outlasts_its_vm_but_not_a_change_of_kernel(lab, alice, equipped, tmp_path):
    secret, unseal = secrets.token_hex(16), "tpm2 unseal -c 0x81000001 -p pcr:sha256:4"
    shell = boot(alice, **equipped)
    [volume] = (volume["name"] for volume in alice.json("volume", "list"))
    stored = alice.volume_file(volume)
    lab.root(f"cp {stored} blank-tpm")
    shell.run(
        "tpm2 createprimary -G ecc -c p && tpm2 createpolicy --policy-pcr -l sha256:4 -L policy && "
        f"echo {secret} | tpm2 create -C p -L policy -i - -c sealed && "
        "tpm2 evictcontrol -c sealed 0x81000001"
    )
    assert shell.run(unseal) == secret
    ek = alice.json("attest", "vm")["vm"]["vtpm"]["rsa"]
    shell.run(f"tpm2 pcrextend 4:sha256={'ab' * 32}")
    assert "policy check failed" in shell.attempt(unseal)[1]
    alice.ssc("reboot", "vm")
    shell.expect("guest ready.*guest# ")
    assert shell.run(f"PATH=$PATH:/usr/bin; {unseal} -T device:/dev/tpmrm0") == secret
    alice.ssc("destroy", "vm")

    other = tmp_path / "vmlinuz"
    other.write_bytes((GUEST / "vmlinuz").read_bytes() + b"another")
    shell = boot(alice, **equipped, kernel=str(other))
    assert alice.json("attest", "vm")["vm"]["vtpm"]["rsa"] == ek
    status, said = shell.attempt(unseal)
    assert status != 0 and "policy check failed" in said
    alice.ssc("destroy", "vm")

    shell = boot(alice, **equipped)
    assert shell.run(unseal) == secret
    assert "LOCKOUT_COUNTER: 0x0\n" in shell.run("tpm2 getcap properties-variable")
    found = lab.root(f"grep -oaE 'SSCVAULT|SSCVTPM|{secret}' {stored}").stdout
    assert set(found.split()) == {"SSCVAULT"}

    # A stub that is stopped takes the TPM with it, and lets the guest run on.
    lab.root(f"sscadm evict {alice.vms()['vm-vtpm']['domid']}")
    assert shell.attempt(unseal)[0] != 0
    alice.ssc("destroy", "vm")
    lab.root(f"cat blank-tpm >{stored}")
    assert "rolled back" in alice.refused("create", alice.config("vm", vtpm=1))
    eventually("the stub to go", lambda: not alice.vms())
