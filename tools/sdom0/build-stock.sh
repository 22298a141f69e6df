#!/bin/bash
# Makes /out/stock.efi: Debian's own hypervisor, against which tests show that they can fail.
# shellcheck source=tools/build/apt.sh
. tools/build/apt.sh
apt_use "$(cat /etc/apt/sources.list)"
(cd /tmp && apt-get download xen-hypervisor-4.20-amd64)
dpkg-deb -x /tmp/xen-hypervisor-*.deb /tmp/xen

tools/build/copy-modules.sh /tmp/modules virtio_pci virtio_blk crc32c_generic ext4
tools/sdom0/root-initramfs.sh /tmp/modules /tmp/initrd
tools/sdom0/unify.sh /tmp/xen/boot/xen-4.20-amd64.efi tools/sdom0/stock.cfg /in/kernel/vmlinuz \
    /tmp/initrd /out/stock.efi
