#!/bin/bash
# unpack-source.sh SOURCE TREE PATCH...: unpacks a fetched source and applies our patches.
set -euo pipefail
source=$1 tree=$2
shift 2
if compgen -G "$source/*.dsc" >/dev/null; then
    dpkg-source --no-copy -x "$source"/*.dsc "$tree"
else
    mkdir "$tree"
    tar -xf "$source"/* -C "$tree" --strip-components=1
fi
for patch; do
    echo "applying $patch"
    patch -d "$tree" -p1 --fuzz=0 <"$patch"
done
