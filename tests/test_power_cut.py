"""The host loses power while a guest writes, and `ssc apply --watch` brings it all back."""

import pytest

from rig.lab import BUILD, eventually
from rig.tenant import Console

pytestmark = pytest.mark.full

RECORD = "yes $i | head -c 20480"
PLACE = "bs=20480 count=1 iflag=fullblock"


def test_no_flushed_write_is_lost_and_no_alarm_is_false(lab, alice, tmp_path):
    alice.ssc("volume", "create", "data", "32M")
    config = alice.config("vm", disk=["volume:data,raw,xvda,rw"])
    (tmp_path / "p.ssc").write_text(f"""
        VM vm, crypt, vault;
        vm.image = "{config}"; crypt.image = "sd:crypt"; vault.image = "sd:vault";
        SET_BACKEND(crypt, vm.xvda, STORAGE, MUST_COLOCATE);
        SET_BACKEND(vault, crypt, STORAGE, MUST_COLOCATE);
    """)
    watcher = Console([BUILD / "bin/ssc", "apply", "--watch", tmp_path / "p.ssc"], alice.env)
    alice.consoles.append(watcher)
    watcher.expect("Applied.*Watching")

    shell = alice.shell("vm")
    shell.run(
        "(while dd if=/dev/urandom of=/dev/xvda bs=64k seek=400 count=99 oflag=direct; "
        "do :; done 2>/dev/null &)"
    )
    shell.type(
        f"for i in $(seq 1000); do {RECORD} | dd of=/dev/xvda seek=$i {PLACE} "
        "conv=fsync status=none && echo flushed=$i.; done"
    )
    shell.expect(r"flushed=60\.")
    assert alice.json("key", "list")[0]["recorded"]
    # All that the console has been sent by now was flushed.
    shell.type("")
    last = int(shell.expect(r".*flushed=(\d+)\.")[1])
    lab.kill()

    lab.up()
    watcher.expect("Applied", seconds=400)
    eventually("the login to be stored", lambda: alice.ssc("list", check=False).returncode == 0)
    shell = alice.shell("vm")
    stored = f"dd if=/dev/xvda skip=$i {PLACE} status=none"
    lost = f'[ "$({RECORD} | md5sum)" = "$({stored} | md5sum)" ] || echo $i'
    assert shell.run(f"for i in $(seq {last}) 1001; do {lost}; done") == "1001"
    shell.run("dd if=/dev/xvda of=/dev/null bs=1M")
    assert alice.json("alerts") == []
    alice.destroy_all()
    alice.delete_volumes()
