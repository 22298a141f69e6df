#!/bin/bash
# unify.sh XEN_EFI CONFIG KERNEL RAMDISK OUT: makes one EFI image of Xen and all that it loads,
# so that firmware measures the whole. The same inputs give the same bytes.
set -euo pipefail
xen=$1 config=$2 kernel=$3 ramdisk=$4 out=$5

# Addresses have their top bit set; shell arithmetic wraps, and printf undoes that.
end=0
while read -r size address; do
    if ((end == 0 || 0x$address + 0x$size > end)); then
        end=$((0x$address + 0x$size))
    fi
done < <(objdump -h "$xen" | awk '$1 ~ /^[0-9]+$/ && $2 !~ /^\.debug/ { print $3, $4 }')
# Xen's early page tables treat its first 16 MiB as its own.
end=$(((end + 0xffffff) & ~0xffffff))

options=()
append() {
    local address=$(((end + 0xffff) & ~0xffff))
    options+=(--add-section "$1=$2" --change-section-vma "$1=$(printf '%#x' "$address")")
    end=$((address + $(stat -L -c %s "$2")))
}
append .config "$config"
append .kernel "$kernel"
append .ramdisk "$ramdisk"
SOURCE_DATE_EPOCH=0 objcopy --strip-debug "${options[@]}" "$xen" "$out"
