#!/bin/bash
# pack-initramfs.sh FOLDER FILE: packs a folder, the same way whoever builds it and whenever.
set -euo pipefail
cd "$1"
chmod -R u=rwX,go=rX .
find . -exec touch -h -d @0 {} +
find . | LC_ALL=C sort | cpio -o -H newc -R 0:0 --reproducible --quiet | zstd -q -9 >"$2"
