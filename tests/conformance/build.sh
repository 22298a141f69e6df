#!/bin/bash
# Builds the conformance probe, static so that it runs in any domain, and the VM that it aims at.
# The policy that it tries to load has a boolean, for the rows that name one.
echo 'bool probed false;' >/tmp/boolean.te
flask-policy/compile.sh /in/xen/definitions /tmp/policy.bin /tmp/boolean.te
cd tests/conformance || exit
# Rows leave most fields zero, override defaults, and run in the order in which they are written.
flags=(-O1 -Wall -Wextra -Werror -Wno-missing-field-initializers -Wno-override-init -static -s)
gcc "${flags[@]}" -fno-toplevel-reorder -D_GNU_SOURCE -iquote /src/xen/include/public -Wa,-I/tmp \
    -o /out/conformance-probe probe/*.c \
    -lxenstore -lxencall -lxenforeignmemory -lxentoollog -lxentoolcore
# Guests get it as a disk.
truncate -s %4096 /out/conformance-probe

gcc "${flags[@]}" -ffreestanding -nostdlib -fno-pie -no-pie -mgeneral-regs-only -mno-red-zone \
    -Wl,--build-id=none,--no-warn-rwx-segments -T target/link.ld -o /out/conformance-target \
    target/entry.S target/offer.c
