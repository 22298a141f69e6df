"""A rolling upgrade. The old release is the tests' own, whose domB, Udom0 and SD agent differ."""

import pytest

from moves.hosts import guests, is_whole, started
from rig.lab import BUILD, CHECKOUT, built, eventually, run, running_lab
from rig.reader import blocks
from rig.tenant import Tenant

pytestmark = pytest.mark.full


@pytest.fixture
def old_lab():
    yield from running_lab("--hosts", "2", "--image", built("probed-host-image") / "ssc-host.qcow2")


def upgrade(lab, host, dist, trust):
    """By the guide's own commands. The last one takes the connection with it."""
    lab.fetch([dist / "ssc.efi", *dist.glob("ssc-host_*"), *dist.glob("ssc-modules-*")], host)
    lab.put(trust, "acme.trust", host)
    *steps, reboot = blocks("docs/hardware.md")[-1]
    lab.root("sh -es", host, stdin="\n".join(steps), timeout=1200)
    log = lab.folder / host / "serial.log"
    assert "failed" not in lab.root(reboot, host, check=False).said
    eventually("the reboot", lambda: log.read_bytes().count(b"ssc-boot: latched") == 2, 400)
    eventually("the agent", lambda: lab.root("sscadm info", host, check=False).returncode == 0, 400)


def test_vms_move_to_the_new_release_and_the_old_is_then_refused(dist, old_lab):
    lab, alice, trust = old_lab, Tenant(old_lab, "alice"), old_lab.folder / "new.trust"

    def provider(*words):
        env = {"SSC_PROVIDER_HOME": str(lab.folder / "provider")}
        return run([BUILD / "bin/ssc-provider", *words], env=env).stdout

    old = provider("measure", lab.folder / "release.efi").split()[1]
    assert old in alice.ssc("login", "h1").said
    alice.ssc("create", "sd:firewall", f"config={CHECKOUT / 'examples/shop/firewall.nft'}")
    alice.ssc("create", "sd:vault")
    alice.ssc("volume", "create", "data", "1M", "--for", "vault")
    disk = "vdev=xvda, backend=vault, target=volume:data"
    shell = started(alice, vif=["backend=firewall"], disk=[disk])
    shell.run("cd /tmp; date >index.html; httpd; echo kept | dd of=/dev/xvda conv=fsync")
    address = shell.address()

    provider("sign-release", dist / "ssc.efi", "--name", "new")
    provider("export-trust", trust)
    upgrade(lab, "h2", dist, trust)

    assert "Release   new" in alice.ssc("login", "h2").said
    assert old in alice.ssc("login", "h1").said
    alice.ssc("migrate", "vm", "h2")
    assert (guests(lab, "h1"), guests(lab, "h2")) == ([], ["running"])
    shell = is_whole(alice)
    assert shell.run("dd if=/dev/xvda count=1 iflag=direct status=none | head -1") == "kept"
    assert lab.http_status(address) == 200

    alice.ssc("login", "h1")
    alice.create("straggler")
    alice.ssc("login", "h2")
    provider("revoke", "release", old)
    provider("export-trust", trust)
    alice.ssc("trust", "add", trust)
    assert "revoked" in alice.refused("migrate", "vm", "h1")
    assert "revoked" in alice.refused("migrate", "straggler", "h2", "--host", "h1")
    assert (guests(lab, "h1"), guests(lab, "h2")) == (["running"], ["running"])
    assert "revoked" in alice.refused("login", "h1")
    alice.ssc("login", "h2")
    is_whole(alice)
    alice.destroy_all()
