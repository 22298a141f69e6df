import contextlib

import pytest

from cloud.members import Agent, Member, report
from cloud.plane import control_plane
from rig.lab import eventually


class Cloud:
    """Two controllers, and simulated hosts."""

    def __init__(self, plane, stack, lease):
        self.plane, self.stack, self.agents = plane, stack, {}
        plane.init("--lease", lease, "--large-group", "4G")
        file = plane.invite("dashboard", "dashboard")
        self.dashboard = stack.enter_context(contextlib.closing(Member(file)))
        self.revive("dashboard", report(1 << 20))
        plane.start("c1")
        plane.start("c2")

    def add(self, **reports):
        for name, said in reports.items():
            self.plane.invite(name, "large" if name.startswith("large") else "general")
            self.revive(name, said)
        for name, said in reports.items():
            self.await_state(name, "up" if said["ready"] else "unready")

    def revive(self, name, said):
        self.agents[name] = Agent(self.plane.folder / f"{name}.invitation", said)
        self.stack.callback(self.agents[name].stop)

    def await_state(self, name, state):
        def has_it():
            return self.dashboard.hosts().get(name, {}).get("state") == state

        eventually(f"{name} to be {state}", has_it, 30)


@pytest.fixture
def plane(request):
    with control_plane(getattr(request, "param", 1)) as plane:
        yield plane


@pytest.fixture
def found(plane):
    with contextlib.ExitStack() as stack:
        yield lambda lease=30: Cloud(plane, stack, lease)


@pytest.fixture
def cloud(plane, found):
    plane.start_etcd()
    return found()
