"""What is reported: each row is one series of figures against another."""

from typing import NamedTuple

from bench.disks import PATTERNS


class Row(NamedTuple):
    name: str
    ours: str
    theirs: str
    unit: str
    # The most that the ratio may be or, for a rate, the least.
    target: float | None = None

    @property
    def is_rate(self):
        return self.unit.endswith("/s")


def against_stock(name, unit, target=None):
    return Row(name, f"{name}/ssc", f"{name}/stock", unit, target)


def middlebox(name, least):
    yield against_stock(f"{name}-in", "Mbit/s", least)
    yield against_stock(f"{name}-out", "Mbit/s", least)
    yield against_stock(f"{name}-rtt", "ms", None if name.startswith("remote") else 1.6)


ROWS = (
    against_stock("create", "s", 0.9),
    Row("first-login", "login/ssc", "create/stock", "s", 1.0),
    Row("sd-start", "firewall/ssc", "create/stock", "s", 0.5),
    against_stock("cpu", "s", 1.02),
    against_stock("untar", "s", 1.02),
    against_stock("dbench", "s/MB", 1.02),
    *(Row(f"crypt-{it}", f"{it}/crypt", f"{it}/stock", "MiB/s", 0.93) for it in PATTERNS),
    *(Row(f"vault-{it}", f"{it}/vault", f"{it}/crypt", "MiB/s", 0.7) for it in PATTERNS),
    *(row for kind in ("firewall", "ids") for row in middlebox(kind, 0.9)),
    *(row for kind in ("firewall", "ids") for row in middlebox(f"remote-{kind}", 0.8)),
    against_stock("save", "s", 0.7),
    against_stock("restore", "s", 0.7),
    *(Row(f"parked-{it}", f"{it}/parked", f"{it}/stock", "s", 0.7) for it in ("save", "restore")),
    Row("migrate-idle", "idle/ssc", "idle/stock", "s", 0.7),
    Row("migrate-full", "full/ssc", "full/stock", "s", 1.0),
    Row("downtime", "idle-downtime/ssc", "idle-downtime/stock", "s", 1.0),
    Row("chain-downtime", "move-downtime/chain", "move-downtime/alone", "s", 1.25),
    Row("stateless-chain-downtime", "move-downtime/stateless", "move-downtime/alone", "s"),
    Row("patagonix-boot", "boot/watched", "boot/alone", "s", 1.5),
    Row("crowded-list", "list/crowded", "list/empty", "s", 1.5),
    Row("crowded-create", "create/crowded", "create/empty", "s", 1.5),
    Row("save-slope", "save-slope/large", "save-slope/small", "s/GiB"),
    Row("migrate-slope", "move-slope/large", "move-slope/small", "s/GiB"),
    Row("system-call", "system-call/watched", "system-call/alone", "µs"),
    Row("integrity-seq-read", "seq-read/integrity", "seq-read/plain", "MiB/s"),
    Row("checkpoint-seq-write", "seq-write/checkpoint", "seq-write/plain", "MiB/s"),
    Row("checkpoint-cpu", "checkpoint/watched", "checkpoint/alone", "s"),
    Row("meter-in", "tcp-in/meter", "tcp-in/plain", "Mbit/s"),
    Row("meter-out", "tcp-out/meter", "tcp-out/plain", "Mbit/s"),
    Row("meter-rtt", "tcp-rtt/meter", "tcp-rtt/plain", "ms"),
    Row("vmwall-connect", "connect/watched", "connect/alone", "ms"),
    Row("group-in-sequence", "group/sequence", "group/parallel", "s"),
)
