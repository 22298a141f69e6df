"""The probe's files, and its output."""

from functools import cache

from rig.lab import BUILD, run

PROBE = BUILD / "conformance/programs/conformance-probe"
TARGET = BUILD / "conformance/programs/conformance-target"
IN_DOM0 = f"./{PROBE.name}"
SKIPPED = "-"


@cache
def numbers():
    """The number that each row passes to Xen, in the order of the probe's results."""
    lines = run([PROBE, "rows"]).stdout.splitlines()
    found = {name: int(number) for name, number in map(str.split, lines)}
    assert len(found) == len(lines), "two rows have one name"
    return found


def answers(output, domids):
    """The words that it printed about each of `domids`, a mapping from our names for them."""
    lines = [line.split() for line in output.splitlines()]
    assert [line[0] for line in lines] == list(map(str, domids.values())), output
    return {name: line[1:] for name, line in zip(domids, lines, strict=True)}


def results(output, domids):
    """For each target, the result of each row that applies to it."""
    return {
        name: {row: word for row, word in zip(numbers(), words, strict=True) if word != SKIPPED}
        for name, words in answers(output, domids).items()
    }


def arguments(domids):
    return " ".join(map(str, domids.values()))


def only(lab, rows, domid):
    """The results of some rows, made by domain 0."""
    output = lab.root(f"{IN_DOM0} only,{','.join(rows)}, {domid}").stdout
    return results(output, {"it": domid})["it"]
