#!/bin/bash
# Packs /out/sd-agent, which domB appends to every service's image, and /out/sd-NAME for each folder
# that has a manifest.sh: its files/, and what the manifest asks for by the functions below.
set -euo pipefail
mkdir -p /tmp/agent/sd/bin
cp /in/programs/ssc-sd /tmp/agent/init
cp sd-images/agent/sd-bridge /tmp/agent/sd/bin/
for command in alert targets read poweroff; do
    ln -s /init "/tmp/agent/sd/bin/sd-$command"
done
tools/build/pack-initramfs.sh /tmp/agent /out/sd-agent

# program HOOK...: the folder's own Rust program, as each of these in /sd.
program() {
    cp "/in/programs/ssc-$name" "$tree/sd/$name"
    for hook; do
        ln -s "/sd/$name" "$tree/sd/$hook"
    done
}

# debian FILE...: these, from the packages in packages.txt.
debian() {
    tools/build/copy-programs.sh /in/sd-packages "$tree" "$@"
}

# shell: BusyBox.
shell() {
    debian /etc/protocols
    cp /usr/bin/busybox "$tree/usr/bin/"
    busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$tree/usr/bin/{}"
}

# bridge: each vif passes straight through, but for netfilter.
bridge() {
    ln -s bin/sd-bridge "$tree/sd/plug"
}

# mutual: it is an MTSD, and so /out/mtsd-NAME.
mutual() {
    prefix=mtsd
}

for manifest in sd-images/*/manifest.sh; do
    folder=${manifest%/*}
    name=${folder##*/} tree=/tmp/${folder##*/} prefix=sd
    mkdir -p "$tree/sd/verbs"
    [ ! -d "$folder/files" ] || cp -r "$folder/files/." "$tree"
    # shellcheck source=/dev/null
    . "$manifest"
    tools/build/pack-initramfs.sh "$tree" "/out/$prefix-$name"
done
