"""A tenant can recompute the reference values. This builds for about 20 minutes."""

import os
from pathlib import Path

import pytest

from rig.lab import BUILD, CHECKOUT, run

pytestmark = pytest.mark.full


def test_another_folder_and_an_empty_cache_give_the_same_trusted_images(tmp_path):
    """The two caches must be from the same day's Debian."""
    run(["git", "clone", "--quiet", CHECKOUT.as_uri(), clone := tmp_path / "elsewhere"])
    env = {**os.environ, "SSC_CACHE": str(tmp_path / "cache")}
    command = ["python3", "-B", "tools/build", "step", "release", "image"]
    release, image = map(Path, run(command, env=env, cwd=clone, timeout=5400).stdout.split())
    pairs = [(file, release / file.name) for file in (BUILD / "release").iterdir()]
    pairs.append((BUILD / "host/ssc.efi", image / "ssc.efi"))
    assert [ours.name for ours, theirs in pairs if ours.read_bytes() != theirs.read_bytes()] == []
