#!/bin/bash
# Builds the probe, static so that it runs in Sdom0 and in any guest.
gcc -O2 -Wall -Wextra -Werror -static -s -iquote xen/include/public -o /out/xen-probe \
    tests/probe/probe.c -lxenctrl -lxencall -lxenevtchn -lxengnttab -lxenforeignmemory \
    -lxendevicemodel -lxentoollog -lxentoolcore

# An EFI boot-service driver that does nothing but get measured.
gcc -c -o /tmp/driver.o tests/probe/driver.S
objcopy -O pe-x86-64 /tmp/driver.o /tmp/driver.obj
ld -m i386pep --subsystem 11 --entry start --no-insert-timestamp -s -o /out/driver.efi /tmp/driver.obj
