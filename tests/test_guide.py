"""The tenant's guide: its examples run, and each command that it names exists."""

import re
import shlex
import shutil

import pytest

from rig.lab import BUILD, CHECKOUT, run, tool
from rig.reader import Reader, blocks
from rig.tenant import Tenant

GUIDE = "docs/tenant-guide.md"
VOL = [*tool("python3"), "-B", BUILD / "volatility/bin/vol", "--offline"]


@pytest.mark.full
def test_a_new_tenant_can_follow_it(lab, tmp_path):
    carol = Tenant(lab, "carol", tmp_path / "home")
    for name in ("examples", "build"):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    shutil.copy(lab.folder / "trust.json", tmp_path / "provider.trust")
    reader = Reader(tmp_path, {**carol.env, "HOME": tmp_path, "PYTHONPATH": BUILD / "volatility"})
    reader.follow(f"alias vol={shlex.quote(shlex.join(map(str, VOL)))}")
    first, *others = blocks(GUIDE)
    try:
        for line in first:
            said = reader.follow(line)
            if line.startswith("ssc key public"):
                lab.root(f"sscadm tenant add carol {re.search('[0-9a-f]{64}', said)[0]}")
                (carol.home / "hosts").write_text(f"host.example {lab.address}\n")
        assert carol.vms("--all")["busybox"]["death"] == "powered-off"

        reader.follow(next(line for line in first if line.startswith("ssc create")))
        said = [reader.follow(line) for block in others for line in block]
        release = re.search(r"\d+\.\d+\S+amd64", said[0])[0]
        assert f"Linux version {release}" in said[-1]
    finally:
        reader.close()
        carol.destroy_all()
        carol.ssc("logout")
        lab.root("sscadm tenant remove carol --force")


@pytest.mark.parametrize("page", ["README.md", GUIDE])
def test_each_command_and_option_that_it_names_exists(page):
    named = re.findall(r"`ssc ((?:[a-z-]+\b ?)+)([^`]*)`", (CHECKOUT / page).read_text())
    assert len(named) > 3
    for verbs, rest in named:
        verbs, _, more = verbs.partition(" -")
        usage = run([BUILD / "bin/ssc", "help", *verbs.split()]).stdout
        for option in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", f"-{more}{rest}" if more else rest):
            assert option in usage, f"ssc {verbs} has no {option}"
