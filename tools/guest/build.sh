#!/bin/bash
# Makes the sample guest: /out/vmlinuz, /out/initrd and /out/debian.img.
cp /in/kernel/vmlinuz /out/vmlinuz

tree=/tmp/busybox
cp -r tools/guest/busybox "$tree"
mkdir "$tree"/{bin,dev,proc,sys,tmp,mnt}
cp /usr/bin/busybox "$tree/bin/"
busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$tree/bin/{}"
# The kernel runs /sbin/poweroff when Xen asks for a shutdown.
ln -s bin "$tree/sbin"
tools/build/copy-modules.sh "$tree/modules" xen-blkfront xen-netfront xen-privcmd
tools/build/pack-initramfs.sh "$tree" /out/initrd

overlay=/tmp/overlay
cp -r tools/guest/debian "$overlay"
ln -s /dev/null "$overlay/etc/systemd/system/getty@tty1.service"
# Debian's initramfs starts udev, which takes seconds; one module is enough to reach the root.
mkdir /tmp/cloud /tmp/modules
tar -xf /in/guest-debian/root.tar -C /tmp/cloud --wildcards '*/xen-blkfront.ko.xz'
version=$(ls /tmp/cloud/usr/lib/modules)
find /tmp/cloud -type f -exec xz -dc {} + >/tmp/modules/xen-blkfront.ko
tools/sdom0/root-initramfs.sh /tmp/modules "$overlay/boot/initrd.img-$version"
tools/sdom0/make-ext4.sh /in/guest-debian/root.tar "$overlay" guest-root /tmp/root.img 1023M

dd if=/tmp/root.img of=/out/debian.img bs=4K seek=256 conv=sparse status=none
echo 'start=2048, type=linux, bootable' | sfdisk --quiet --label dos /out/debian.img
