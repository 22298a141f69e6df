#!/bin/bash
# Builds the census, and a domB that starts it: of two files in an initramfs, the later wins.
gcc -O2 -Wall -Werror -static -s -o /out/census tests/soak/census.c -lxenstore -lxenctrl -lxencall \
    -lxenevtchn -lxengnttab -lxenforeignmemory -lxendevicemodel -lxentoollog -lxentoolcore
mkdir /tmp/more
cp /out/census /tmp/more/init
cp /in/programs/ssc-domb /tmp/more/real-init
tools/build/pack-initramfs.sh /tmp/more /tmp/more.zst
cat /in/domb/initrd /tmp/more.zst >/out/initrd
