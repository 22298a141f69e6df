#!/bin/bash
# Builds the lab's emulator. The patches mend defects that corrupt Xen's guests.
tools/build/unpack-source.sh /in/qemu-source /tmp/qemu tools/lab/qemu/*.patch
mkdir /tmp/qemu/b
cd /tmp/qemu/b || exit
../configure --target-list=x86_64-softmmu --without-default-features --enable-tcg --enable-tpm \
    --enable-slirp --disable-download --disable-install-blobs --disable-debug-info \
    --disable-qom-cast-debug
ninja qemu-system-x86_64
strip -o /out/qemu-system-x86_64 qemu-system-x86_64
