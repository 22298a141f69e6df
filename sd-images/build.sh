#!/bin/bash
# Packs /out/sd-agent, which domB appends to every service's image, and /out/sd-NAME for each
# stock service: its program, as its daemon and as each verb in its verbs.txt.
set -euo pipefail
mkdir -p /tmp/agent/sd/bin
cp /in/programs/ssc-sd /tmp/agent/init
for command in alert targets read poweroff; do
    ln -s /init "/tmp/agent/sd/bin/sd-$command"
done
tools/build/pack-initramfs.sh /tmp/agent /out/sd-agent

for verbs in sd-images/*/verbs.txt; do
    name=$(basename "$(dirname "$verbs")")
    mkdir -p "/tmp/$name/sd/verbs"
    cp "/in/programs/ssc-$name" "/tmp/$name/sd/$name"
    ln -s "$name" "/tmp/$name/sd/run"
    xargs -I{} ln -s "../$name" "/tmp/$name/sd/verbs/{}" <"$verbs"
    tools/build/pack-initramfs.sh "/tmp/$name" "/out/sd-$name"
done
