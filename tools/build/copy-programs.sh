#!/bin/bash
# copy-programs.sh FROM TO FILE...: copies files between two roots, and the libraries that they need.
set -euo pipefail
from=$1 to=$2
shift 2
libraries=$from/usr/lib/x86_64-linux-gnu
mkdir -p "$to"/usr/{bin,sbin,lib/x86_64-linux-gnu} "$to/lib64"
for folder in bin sbin lib; do
    ln -sfT "usr/$folder" "$to/$folder"
done
cp -L "$libraries/ld-linux-x86-64.so.2" "$to/lib64/"
for file; do
    mkdir -p "$to${file%/*}"
    cp -L "$from$file" "$to$file"
    [ -x "$from$file" ] || continue
    "$libraries/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$libraries:$libraries/ceph" --list "$from$file" |
        awk '$2 == "=>" && $1 !~ "/" { print $3 }' | xargs cp -L -t "$to/usr/lib/x86_64-linux-gnu"
done
