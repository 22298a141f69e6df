"""A real host in a cloud."""

import json

import pytest

from rig.lab import chosen_lab, eventually, run

pytestmark = pytest.mark.full

INIT = "sscadm host init --bridge xenbr0 --storage /var/lib/ssc/storage --join /dev/stdin"


@pytest.fixture(scope="module")
def lab():
    yield from chosen_lab("--cloud")


def heard(lab, is_awaited=lambda load: True):
    def listing():
        done = lab.root("sscadm hosts --json", check=False)
        hosts = json.loads(done.stdout) if done.returncode == 0 else []
        up = (host for host in hosts if (host["name"], host["state"]) == ("h1", "up"))
        return [host for host in up if is_awaited(host["load"])]

    (h1,) = eventually("h1's report", listing)
    return h1["load"]


def test_a_host_reports_its_load_and_its_vms_need_no_controller(lab, alice):
    idle, info = heard(lab, lambda load: load["domains"] == 1), lab.sscadm("info")
    assert (idle["cpus"], idle["total_mib"]) == (info["cpus"], info["total_mib"])
    shell = alice.boot("vm", memory=256)
    shell.run("(yes >/dev/null &)")
    load = heard(
        lab, lambda load: load["domains"] == 2 and load["busy_percent"] * info["cpus"] > 80
    )
    assert 250 < idle["free_mib"] - load["free_mib"] < 256 + 256 // 128 + 1 + 2 + 1
    shell.run("killall yes")
    heard(lab, lambda load: load["busy_percent"] * info["cpus"] < 50)
    assert lab.root("sscadm hosts").stdout.split("\n")[2].split()[:3] == ["h1", "general", "up"]

    logs = {name: (lab.folder / f"cloud/{name}.log").read_text() for name in ("c1", "c2")}
    lab.command("kill", next(name for name, log in logs.items() if "\nleading" in log))
    heard(lab)
    for name in ("etcd", "c1", "c2"):
        lab.command("kill", name)
    assert "no controller serves h1" in lab.root("sscadm hosts", check=False).stderr
    lab.root("systemctl restart ssc-node")
    alice.boot("second").close()
    lab.up()
    heard(lab, lambda load: load["domains"] == 3)
    shell.reattach()
    assert "alive" in shell.run("echo alive")
    shell.close()


def test_a_bad_invitation_is_refused_and_leaves_the_host_in_its_cloud(lab):
    text = (lab.h1 / "invitation").read_text()
    stranger = run(["openssl", "genpkey", "-algorithm", "ed25519"]).stdout

    def refusal(**changes):
        done = lab.root(INIT, stdin=json.dumps(json.loads(text) | changes), check=False)
        assert done.returncode == 1
        return done.stderr

    assert "not what `ssc-controller host add` writes" in refusal(key="")
    assert "may be withdrawn" in refusal(key=stranger)
    assert "in a cloud as h1" in refusal(host="h2")
    heard(lab)
    lab.root("sscadm host leave")
    assert "another cloud" in refusal(cloud="ab" * 32)
    assert "in no cloud" in lab.root("sscadm hosts", check=False).stderr
    lab.root(INIT, stdin=text)
    assert {host["name"]: host["state"] for host in lab.sscadm("hosts")}["h1"] == "up"
    assert lab.root("stat -c %a /var/lib/ssc/invitation.json").stdout == "600\n"
    assert json.loads(text)["key"].split("\n")[1] not in lab.root("journalctl -b").stdout
