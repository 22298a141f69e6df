#!/bin/bash
# root-initramfs.sh MODULES FILE: packs root-init and a folder of modules into an initramfs.
set -euo pipefail
tree=$(mktemp -d)
mkdir "$tree"/{bin,dev,proc,root}
cp -r "$1" "$tree/modules"
cp /usr/bin/busybox "$tree/bin/"
install tools/sdom0/root-init "$tree/init"
tools/build/pack-initramfs.sh "$tree" "$2"
