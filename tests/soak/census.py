"""What a host holds, and how far that may move."""

import contextlib

from rig.lab import eventually

# In pages. Heaps and tables keep the size of their busiest moment. All else must be exact.
SLACK = {"xen-pages": 64, "free-pages": 1024, "domb-used-pages": 1024, "agent-pages": 1024}
IN_SDOM0 = """
    set -e; ./census; agent=/proc/$(pidof ssc-node)
    echo sdom0-loop-devices $(losetup -nl | wc -l)
    echo sdom0-interfaces $(ls /sys/class/net | wc -l)
    echo agent-descriptors $(ls $agent/fd | wc -l)
    echo agent-threads $(ls $agent/task | wc -l)
    echo agent-pages $(cut -d' ' -f2 $agent/statm)
    echo sdom0-filter-lines $(nft list ruleset | wc -l)
"""


def take(lab, host):
    lines = map(str.split, lab.root(IN_SDOM0, host).stdout.splitlines())
    return {name: int(number) for name, number in lines}


def leaks(before, after):
    grown = {name: count - before.get(name, 0) for name, count in after.items()}
    grown["free-pages"] *= -1
    return {name for name, growth in grown.items() if growth > SLACK.get(name, 0)}


def at_rest(lab, host):
    """Once only Sdom0 and domB are left, and nothing more has been let go."""
    taken = [take(lab, host)]

    def has_settled():
        taken.append(take(lab, host))
        return taken[-1]["domains"] == 2 and not leaks(taken[-1], taken[-2])

    eventually(f"{host} to come to rest", has_settled)
    return taken[-1]


def returned(lab, host, before):
    """Linux takes some grants back only after a while."""
    with contextlib.suppress(AssertionError):
        eventually(f"{host} to let go", lambda: not leaks(before, take(lab, host)))
    return take(lab, host)
