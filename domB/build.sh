#!/bin/bash
# Packs domB's initramfs, with the hashes of the only files that it will take from Sdom0.
mkdir -p /tmp/domb/{run,var}
ln -s ../run /tmp/domb/var/run
cp /in/programs/ssc-domb /tmp/domb/init
cp /in/xenstored/xenstored /tmp/domb/
tools/build/copy-modules.sh /tmp/domb/modules xen-privcmd xen-evtchn xen-gntdev xen-gntalloc

reference() {
    local file=/in/release/$1
    printf '{"sha256": "%s", "size": %s}' "$(sha256sum <"$file" | cut -c -64)" "$(stat -c %s "$file")"
}
cat >/tmp/domb/release.json <<END
{
    "udom0_kernel": $(reference udom0-vmlinuz),
    "udom0_ramdisk": $(reference udom0-initrd),
    "grub": $(reference grub-pvh.elf)
}
END
tools/build/pack-initramfs.sh /tmp/domb /out/initrd
