#!/bin/bash
# Packs domB's initramfs, with the hashes of the only files that it will take from Sdom0.
mkdir -p /tmp/domb/{run,var}
ln -s ../run /tmp/domb/var/run
cp /in/programs/ssc-domb /tmp/domb/init
cp /in/xenstored/xenstored /tmp/domb/

reference() {
    local file=/in/release/$1
    printf '{"sha256": "%s", "size": %s}' "$(sha256sum <"$file" | cut -c -64)" "$(stat -c %s "$file")"
}
# references PREFIX: those of the images PREFIX-NAME, by name.
references() {
    local file name all=
    for file in /in/release/"$1"-*; do
        name=${file##*/"$1"-}
        [ "$name" = agent ] || all+="${all:+, }\"$name\": $(reference "$1-$name")"
    done
    echo "{$all}"
}
cat >/tmp/domb/release.json <<END
{
    "udom0_kernel": $(reference udom0-vmlinuz),
    "udom0_ramdisk": $(reference udom0-initrd),
    "dashboard": $(reference dashboard-initrd),
    "grub": $(reference grub-pvh.elf),
    "sd_kernel": $(reference service-vmlinuz),
    "sd_agent": $(reference sd-agent),
    "stock_sds": $(references sd),
    "mtsds": $(references mtsd)
}
END
tools/build/pack-initramfs.sh /tmp/domb /out/initrd
# domB has no console, and a Rust program that starts with no standard streams opens this for them.
printf '#mtree\ndev/null type=char device=linux,1,3 mode=666 uid=0 gid=0 time=0\n' |
    bsdtar -C /tmp/domb -cf - --format newc @- | zstd -q >>/out/initrd
