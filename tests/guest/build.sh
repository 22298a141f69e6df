#!/bin/bash
# Makes /out/initrd: the BusyBox guest, with Debian's fio, strace, tpm2-tools, cryptsetup and dm-crypt.
tree=/tmp/tree
tools/build/copy-programs.sh /in/guest-packages "$tree" /usr/bin/{fio,strace,tpm2} /usr/sbin/cryptsetup \
    /usr/lib/x86_64-linux-gnu/libtss2-tcti-device.so.0
rm "$tree"/{bin,sbin}
tools/build/copy-modules.sh "$tree/modules" dm-crypt xts ecb
tools/build/pack-initramfs.sh "$tree" /tmp/tools
cat /in/guest/initrd /tmp/tools >/out/initrd
