#!/bin/bash
# Gathers the release's files that live on Sdom0's disk: Udom0's image, the SDs' and PVH GRUB.
mkdir /tmp/udom0
cp /in/programs/ssc-udom0 /tmp/udom0/init
tools/build/pack-initramfs.sh /tmp/udom0 /out/udom0-initrd
cp /in/small-kernel/vmlinuz /out/udom0-vmlinuz
cp /in/service-kernel/vmlinuz /out/service-vmlinuz
cp /in/grub/grub-pvh.elf /out/
sd-images/build.sh
