"""One SSC host serves all the modules, since a boot takes about a minute."""

import contextlib

import pytest

from conformance.stock import take_controls
from rig.lab import built, chosen_lab, running_lab
from rig.tenant import Tenant

# Only one lab runs at a time, the demo meets a fresh host, and power cuts come last.
FIRST = [
    *("test_policy", "test_memory_overwrite", "test_conformance_table", "test_stock"),
    *("test_conformance", "test_conformance_layers", "test_lenient_xen", "test_migration"),
    *("test_migration_faults", "test_cloud", "test_shop_apart", "test_cloud_commands"),
    *("test_cloud_sharing", "test_cloud_faults", "test_cloud_liars", "test_dist"),
    *("test_readme", "test_reproducible", "test_upgrade", "test_host_image", "test_demo"),
]
LAST = ["test_faults", "test_power_cut", "test_boot"]


def pytest_collection_modifyitems(items):
    order = {name: rank for rank, name in enumerate([*FIRST, None, *LAST])}
    items.sort(key=lambda item: order.get(item.path.stem, order[None]))


@pytest.fixture(scope="module")
def stock():
    yield from running_lab("--stock")


@pytest.fixture(scope="session")
def taken_controls():
    """test_stock fills it, so that stock Xen boots only once."""
    return {}


@pytest.fixture(scope="module")
def controls(taken_controls):
    if not taken_controls:
        with contextlib.contextmanager(running_lab)("--stock") as stock:
            taken_controls.update(take_controls(stock))
    return taken_controls


@pytest.fixture(scope="session")
def lab():
    yield from chosen_lab()


@pytest.fixture(scope="module")
def equipped():
    """The settings of a BusyBox guest that also has fio, strace, tpm2-tools and cryptsetup."""
    return {"ramdisk": str(built("equipped-guest") / "initrd"), "memory": 512}


def logged_in(lab, name):
    tenant = Tenant(lab, name)
    tenant.login()
    yield tenant
    tenant.login()
    tenant.destroy_all()


@pytest.fixture(scope="module")
def alice(lab):
    """Her VMs last until the end of the module."""
    yield from logged_in(lab, "alice")


@pytest.fixture(scope="module")
def bob(lab):
    yield from logged_in(lab, "bob")
