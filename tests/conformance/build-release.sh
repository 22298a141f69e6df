#!/bin/bash
# Copies the release's files, and makes the probe Udom0's /init. It goes on to run the real one.
cp -r /in/release/. /out/
mkdir /tmp/udom0
bsdtar -xf /in/release/udom0-initrd -C /tmp/udom0
mv /tmp/udom0/init /tmp/udom0/real-init
cp /in/conformance-probe/conformance-probe /tmp/udom0/init
tools/build/pack-initramfs.sh /tmp/udom0 /out/udom0-initrd
