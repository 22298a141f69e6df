"""Measures SSC against stock Xen. docs/performance.md has the method."""

import argparse
import itertools

from bench import crowd, disks, monitors, moves, network, placement, report, saves, starts, work
from bench.labs import CLOUD, ONE_HOST, TWO_HOSTS, Bench

# Groups that need the same labs stand together. The crowd stays in its lab, and so comes last.
GROUPS = {
    "starts": (ONE_HOST, starts.run),
    "work": (ONE_HOST, work.run),
    "disks": (ONE_HOST, disks.run),
    "network": (ONE_HOST, network.run),
    "saves": (ONE_HOST, saves.run),
    "monitors": (ONE_HOST, monitors.run),
    "save-sizes": (ONE_HOST, saves.by_size),
    "crowd": (ONE_HOST, crowd.run),
    "moves": (TWO_HOSTS, moves.run),
    "chains": (TWO_HOSTS, moves.of_chains),
    "groups": (TWO_HOSTS, moves.in_sequence_or_parallel),
    "move-sizes": (TWO_HOSTS, moves.by_size),
    "tunnels": (CLOUD, network.across_hosts),
    "placement": (None, placement.run),
}


def main():
    parser = argparse.ArgumentParser(
        prog="make bench",
        description=__doc__,
        epilog='Example: make bench BENCH="disks network --runs 9". The report also has the '
        "groups that were measured earlier on the same build.",
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--runs", type=int, default=5, help="of each side (default: 5)")
    asked = parser.parse_args()
    if unknown := [name for name in asked.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}, only {', '.join(GROUPS)}")
    if asked.runs < 1:
        parser.error("--runs must be at least 1")

    chosen = [name for name in GROUPS if name in (asked.groups or GROUPS)]
    for options, names in itertools.groupby(chosen, lambda name: GROUPS[name][0]):
        with Bench(options, asked.runs) as bench:
            for name in names:
                print(f"{name}:")
                GROUPS[name][1](bench)
                report.keep(name, bench.take_results())
    report.write()


main()
