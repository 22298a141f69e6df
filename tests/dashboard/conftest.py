import pytest

from dashboard.cloud import HOSTS, Customer, domains
from rig.lab import chosen_lab, eventually


@pytest.fixture(scope="package")
def lab():
    yield from chosen_lab("--hosts", "2", "--cloud")


@pytest.fixture(scope="module")
def alice(lab):
    """Her VMs last until the end of the module, and then nothing of hers may be left on a host."""
    customer = Customer(lab, "alice")
    customer.login()
    yield customer
    lab.up()
    customer.login()
    customer.destroy_all()
    customer.delete_volumes()
    for host in HOSTS:
        lab.root(f"sscadm drain {host} --undo; sscadm tenant set alice --memory none", host)
        eventually(f"the dashboard to leave {host}", lambda host=host: not domains(lab, host))
