import pytest

from moves.hosts import clear
from rig.lab import chosen_lab
from rig.tenant import Tenant


@pytest.fixture(scope="package")
def lab():
    yield from chosen_lab("--hosts", "2")


@pytest.fixture
def alice(lab):
    tenant = Tenant(lab, "alice")
    tenant.ssc("login", "h1")
    yield tenant
    lab.up()
    clear(tenant)
