#!/bin/bash
# Gathers the release's files that live on Sdom0's disk: PVH GRUB, and the images of Udom0, the
# dashboard and the SDs.
for name in udom0 dashboard; do
    mkdir "/tmp/$name"
    cp "/in/programs/ssc-$name" "/tmp/$name/init"
    tools/build/pack-initramfs.sh "/tmp/$name" "/out/$name-initrd"
done
cp /in/small-kernel/vmlinuz /out/udom0-vmlinuz
cp /in/service-kernel/vmlinuz /out/service-vmlinuz
cp /in/grub/grub-pvh.elf /out/
sd-images/build.sh
