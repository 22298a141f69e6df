#!/bin/bash
# Makes /out/initrd: the BusyBox guest, with Debian's fio, strace, cryptsetup and dm-crypt.
tree=/tmp/tree
tools/build/copy-programs.sh /in/guest-packages "$tree" /usr/bin/{fio,strace} /usr/sbin/cryptsetup
rm "$tree"/{bin,sbin}
tools/build/copy-modules.sh "$tree/modules" dm-crypt xts ecb
tools/build/pack-initramfs.sh "$tree" /tmp/tools
cat /in/guest/initrd /tmp/tools >/out/initrd
