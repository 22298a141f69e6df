"""What a host's root tries. The same commands run on stock Xen, where they work, and on SSC."""

from rig.lab import XEN_BIN

# Each command, and what it says when SSC refuses it. `xl create` is stopped at its first question
# to Xen; the probe's create-domain is the call that it would go on to make.
COMMANDS = {
    "map": ("./xen-probe scan {id}", "mapped no page: Permission denied"),
    "dump-core": ("xl dump-core {id} /tmp/core", "core dump failed"),
    "save": ("xl save -c {id} /tmp/saved guest.cfg", "Failed to save domain"),
    "xenctx": (XEN_BIN + "/xenctx {id} | grep rip:", "Permission denied"),
    "console": ("xl console {id}", "Could not read tty from store"),
    "create": ("xl create -p guest.cfg 'name=\"another\"'", "Illegal pool"),
}

# The calls of `xen-probe calls` that reach into a domain or into Xen.
FORBIDDEN_CALLS = [
    *("map-read", "map-write", "map-grant-table", "read-registers", "read-hvm-context"),
    *("read-param", "write-param", "add-page", "take-page", "open-port", "port-status"),
    *("ioreq-server", "log-dirty", "debug", "monitor", "move-clock", "create-domain"),
    *("xen-console", "debug-keys", "destroy"),
]

# Sets the sleep-enable bit of the lab's ACPI control register, with the type that cuts the power.
WRITE_SLEEP_PORT = r"printf '\040' | dd of=/dev/port bs=1 seek=$((0x605))"
REGISTER_MARK = 0x5EC2E75E

XL_CONFIG = """
name = "guest"
type = "pvh"
kernel = "vmlinuz"
ramdisk = "initrd"
cmdline = "console=hvc0 quiet"
memory = 128
tsc_mode = "native"
"""
