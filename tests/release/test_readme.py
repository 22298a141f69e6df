"""The README's commands, in a new clone."""

import os

import pytest

from rig.lab import CHECKOUT, Lab, run
from rig.reader import Reader, blocks

pytestmark = pytest.mark.full


def test_each_line_does_as_it_says(tmp_path):
    clone, lab = tmp_path / "clone", Lab(tmp_path / "lab")
    run(["git", "clone", "--quiet", CHECKOUT.as_uri(), clone])
    reader = Reader(clone, {**os.environ, "SSC_LAB": str(lab.folder)})
    # `make test` is what runs tests.
    lines = [line for block in blocks("README.md") for line in block if line != "make test"]
    try:
        said = [reader.follow(line, 3600) for line in lines]
        assert lab.is_off()
    finally:
        reader.close()
        lab.down()
    assert "stayed with alice" in said[0]
    assert all(shown in "".join(said[1:]) for shown in ("udhcpc", "core dump failed"))
    assert "<svg" in (clone / "shop.svg").read_text()
