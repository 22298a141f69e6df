#!/bin/bash
# Makes /out/ssc-host.qcow2: an EFI partition with the release, then Sdom0's root, last so that it
# can grow.
esp_mib=256
root_mib=$(($(stat -c %s /in/sdom0/sdom0.img) >> 20))

mkfs.fat -C -F 32 --invariant -n SSC-ESP /tmp/esp.img $((esp_mib << 10))
mmd -i /tmp/esp.img ::EFI ::EFI/BOOT
mcopy -i /tmp/esp.img /in/image/ssc.efi ::EFI/BOOT/BOOTX64.EFI

truncate -s $((1 + esp_mib + root_mib + 1))M /tmp/disk.img
sfdisk --quiet --no-reread --no-tell-kernel /tmp/disk.img <<END
label: gpt
start=1MiB, size=${esp_mib}MiB, type=uefi, name=ssc-esp
start=$((1 + esp_mib))MiB, size=${root_mib}MiB, type=linux, name=ssc-root
END
# place FILE MIB. Unlike dd, qemu-img does not read the holes.
place() {
    qemu-img convert -f raw -n --target-is-zero --target-image-opts "$1" \
        "driver=raw,offset=$(($2 << 20)),file.filename=/tmp/disk.img"
}
place /tmp/esp.img 1
place /in/sdom0/sdom0.img $((1 + esp_mib))
qemu-img convert -f raw -O qcow2 -c -o compression_type=zstd /tmp/disk.img /out/ssc-host.qcow2
