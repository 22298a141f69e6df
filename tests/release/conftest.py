import pytest

from rig.lab import BUILD, CHECKOUT, run


@pytest.fixture(scope="session")
def dist():
    run(["env", "-u", "SSC_PROVIDER_HOME", "make", "dist"], cwd=CHECKOUT, timeout=1800)
    return BUILD / "dist"
