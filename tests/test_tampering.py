"""Root in Sdom0 alters volumes that are behind sd:vault, sd:crypt and sd:integrity."""

import json
import re

import pytest

from rig.lab import eventually, run, tool

pytestmark = pytest.mark.full

BLOCK = 4096
# Where a vault stores its first blocks.
FIRST = 12


@pytest.fixture(scope="module")
def sds(alice):
    for kind in ("crypt", "vault"):
        alice.ssc("create", f"sd:{kind}")


@pytest.fixture(autouse=True)
def tidy(alice, sds):
    yield
    alice.destroy_all(keep=("crypt", "vault"))
    alice.delete_volumes()


def config(alice, backend, target="volume:data"):
    return alice.config("vm", disk=[f"vdev=xvda, backend={backend}, target={target}"])


def boot(alice, *words):
    alice.ssc("create", config(alice, *words))
    return alice.shell("vm")


def write(shell, block, text):
    shell.run(f"echo {text} | dd of=/dev/xvda bs={BLOCK} seek={block} conv=sync,fsync")


def read(shell, block):
    """None is an I/O error."""
    status, said = shell.attempt(
        f"dd if=/dev/xvda of=/tmp/block bs={BLOCK} skip={block} count=1 iflag=direct"
    )
    if status:
        assert "Input/output error" in said
        return None
    return shell.run("tr -d '\\0' </tmp/block")


def stop(alice):
    alice.ssc("shutdown", "-w", "vm")
    alice.ssc("destroy", "vm", check=False)


def test_a_flipped_moved_replayed_or_erased_block_is_an_error_and_an_alert(lab, alice, tmp_path):
    (tmp_path / "in").write_bytes(
        b"".join(f"old{n}".encode().ljust(BLOCK, b"\0") for n in range(256))
    )
    alice.ssc("volume", "import", "data", tmp_path / "in", "--for", "vault")
    file, alerts = alice.volume_file("data"), alice.alerts_from_now()
    lab.root(f"cp {file} /tmp/earlier")
    shell = boot(alice, "vault")
    write(shell, 30, "new30")
    assert [read(shell, n) for n in (10, 20, 30, 40)] == ["old10", "old20", "new30", "old40"]
    stop(alice)
    assert alerts() == []

    def put(source, skip, block):
        places = f"skip={skip} seek={FIRST + block}"
        return f"dd if={source} of={file} bs={BLOCK} {places} count=1 conv=notrunc"

    flip = f"import mmap; f = open('{file}', 'r+b'); m = mmap.mmap(f.fileno(), 0); "
    flip += f"m[{(FIRST + 10) * BLOCK}] ^= 1; m.flush()"
    lab.root("python3 -", stdin=flip)
    lab.root(
        " && ".join(
            [
                put(file, FIRST + 21, 20),
                put("/tmp/earlier", FIRST + 30, 30),
                put("/dev/zero", 0, 40),
            ]
        )
    )
    shell = boot(alice, "vault")
    assert [read(shell, n) for n in (10, 20, 30, 40, 21)] == [None, None, None, None, "old21"]
    eventually("four alerts", lambda: len(alerts()) >= 4)
    assert {alert[:3] for alert in alerts()} == {("vault", "volume-tampered", "vm")}
    assert {re.search(r"block (\d+)", alert[3])[1] for alert in alerts()} == {
        "10",
        "20",
        "30",
        "40",
    }


def test_a_rolled_back_truncated_or_vanished_vault_is_refused(lab, alice):
    alice.ssc("volume", "create", "data", "1M", "--for", "vault")
    file = alice.volume_file("data")
    for state in ("earlier", "later"):
        write(boot(alice, "vault"), 0, state)
        stop(alice)
        lab.root(f"cp {file} /tmp/{state}")

    for change, error in (
        (f"cp /tmp/earlier {file}", "rolled back"),
        (f"cp /tmp/later {file}; truncate -s 512K {file}", "cut short"),
        (f"rm {file}", "no longer has the volume"),
    ):
        lab.root(change)
        assert error in alice.refused("create", config(alice, "vault"))
        assert "vm" not in alice.vms()
    lab.root(f"cp /tmp/later {file}")
    assert read(boot(alice, "vault"), 0) == "later"


@pytest.mark.parametrize("kind", ["crypt", "vault"])
def test_a_wrong_or_missing_key_formats_nothing(lab, alice, tmp_path, kind):
    (tmp_path / "in").write_bytes(b"kept".ljust(1 << 20, b"\0"))
    for name in ("data", "other"):
        alice.ssc("volume", "import", name, tmp_path / "in", "--for", kind)
    alice.ssc("key", "export", tmp_path / "right")
    stored = lab.root(f"sha256sum {alice.volume_file('data')}").stdout

    keyring = json.loads((tmp_path / "right").read_text())
    first, second = keyring["volumes"]
    first["keys"], second["keys"] = second["keys"], first["keys"]
    (tmp_path / "wrong").write_text(json.dumps(keyring))
    alice.ssc("key", "import", "--replace", tmp_path / "wrong")
    assert "the key is not this volume's" in alice.refused("create", config(alice, kind))
    (alice.home / "keyring.json").unlink()
    assert "you have no key for it" in alice.refused("create", config(alice, kind))
    assert lab.root(f"sha256sum {alice.volume_file('data')}").stdout == stored

    alice.ssc("key", "import", tmp_path / "right")
    assert read(boot(alice, kind), 0) == "kept"


def test_a_protected_file_can_be_changed_by_neither_sdom0_nor_the_guest(lab, alice, tmp_path):
    tree, image = tmp_path / "tree", tmp_path / "fs.img"
    (tree / "etc").mkdir(parents=True)
    for name in ("etc/passwd", "etc/hosts", "notes"):
        (tree / name).write_text(f"the text of {name}\n")
    (tree / "etc/alias").symlink_to("hosts")
    (tree / "config").symlink_to("etc")
    run([*tool("mke2fs"), "-q", "-t", "ext4", "-b", BLOCK, "-d", tree, image, "8M"])
    passwd, hosts, notes = (
        image.read_bytes().index(f"the text of {name}".encode()) // BLOCK
        for name in ("etc/passwd", "etc/hosts", "notes")
    )
    (tmp_path / "paths").write_text("# All of it\r\n/config/\r\n")
    alice.ssc("create", "sd:integrity", f"config={tmp_path}/paths")
    alerts = alice.alerts_from_now()

    shell = boot(alice, "integrity", image)
    assert read(shell, passwd) == "the text of etc/passwd"
    write(shell, notes, "changed")
    assert (
        shell.attempt(f"echo x | dd of=/dev/xvda bs={BLOCK} seek={hosts} conv=sync,fsync")[0] != 0
    )
    assert [read(shell, n) for n in (hosts, notes)] == ["the text of etc/hosts", "changed"]

    (file,) = (alice.volume_file(volume["name"]) for volume in alice.json("volume", "list"))
    for block in (passwd, notes):
        lab.root(f"printf X | dd of={file} bs={BLOCK} seek={block} conv=notrunc,fsync")
    assert [read(shell, n) for n in (passwd, notes)] == [None, "Xhanged"]
    eventually("two alerts", lambda: len(alerts()) == 2)
    assert [(kind, text.split()[1]) for _, kind, _, text in alerts()] == [
        ("protected-file", "/config/hosts"),
        ("protected-file", "/config/passwd"),
    ]
