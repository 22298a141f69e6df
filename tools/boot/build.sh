#!/bin/bash
# Makes the release: one EFI image of Xen, its command line, domain 0's kernel and the boot stage.
mkdir -p /tmp/boot/domb
cp /in/programs/ssc-boot /tmp/boot/init
cp /in/small-kernel/vmlinuz /in/domb/initrd /tmp/boot/domb/
tools/build/copy-modules.sh /tmp/boot/modules xen-privcmd
# Loaded only after the latch.
tools/build/copy-modules.sh /tmp/boot/disk-modules crc32c_generic ext4 virtio_pci virtio_blk nvme ahci sd_mod
tools/build/pack-initramfs.sh /tmp/boot /tmp/initramfs

# The versions that went in are measured along with the rest.
{
    cat tools/boot/xen.cfg
    sed 's/^/# /' /in/xen/source /in/small-kernel/source
    sed 's/^/# linux /' /in/kernel/version
} >/out/xen.cfg
tools/sdom0/unify.sh /in/xen/xen.efi /out/xen.cfg /in/kernel/vmlinuz /tmp/initramfs /out/ssc.efi
# Authenticode signers pad to 8 bytes. Padding now keeps the hash the same once it is signed.
truncate -s %8 /out/ssc.efi
