#!/bin/bash
# copy-modules.sh FOLDER MODULE...: copies modules of /in/kernel, with those they depend on,
# uncompressed and numbered so that loading them in name order works.
set -euo pipefail
folder=$1
shift
mkdir -p "$folder"
modprobe -d /in/kernel -S "$(cat /in/kernel/version)" -C /dev/null --show-depends -a "$@" |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", ++n, $2 }' |
    while read -r number module; do
        xz -dc "$module" >"$folder/$number-$(basename "$module" .xz)"
    done
