#!/bin/bash
# Builds the probes. All but one are static, so that they run in Sdom0 and in any guest.
compile() {
    local source=$1 program=$2
    shift 2
    gcc -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -s -iquote xen/include/public -o "/out/$program" \
        "tests/probe/$source.c" "$@" -lxenstore -lxenctrl -lxencall -lxenevtchn -lxengnttab \
        -lxenforeignmemory -lxendevicemodel -lxentoollog -lxentoolcore
}
compile probe xen-probe -static
for name in fuzz frames flood watcher rewriter splinters; do
    compile "$name" "$name" -static
done
compile holder holder
gcc -nostdlib -static -s -o /out/unlisted tests/probe/unlisted.S

# An EFI boot-service driver that does nothing but get measured.
gcc -c -o /tmp/driver.o tests/probe/driver.S
objcopy -O pe-x86-64 /tmp/driver.o /tmp/driver.obj
ld -m i386pep --subsystem 11 --entry start --no-insert-timestamp -s -o /out/driver.efi /tmp/driver.obj
