#!/bin/bash
# Copies the release's files, and makes the probe the /init of Udom0 and of the SD agent. It goes on
# to run the real one.
cp -r /in/release/. /out/
for image in udom0-initrd sd-agent; do
    tree=/tmp/$image
    mkdir "$tree"
    bsdtar -xf "/in/release/$image" -C "$tree"
    mv "$tree/init" "$tree/real-init"
    cp /in/conformance-probe/conformance-probe "$tree/init"
    tools/build/pack-initramfs.sh "$tree" "/out/$image"
done
