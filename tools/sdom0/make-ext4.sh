#!/bin/bash
# make-ext4.sh ROOT_TAR OVERLAY LABEL IMAGE SIZE: makes a root file system of a
# Debian tar file and a folder of our own files. It mounts nothing, so any user can run it.
set -euo pipefail
debian=$1 overlay=$2 label=$3 image=$4 size=$5

units=$overlay/etc/systemd/system
mkdir -p "$units" "$overlay/etc/systemd/system-generators" "$overlay"/{dev,var}
cp -r tools/sdom0/common/. "$overlay"
grep -v -e '^#' -e '^$' tools/sdom0/masked.txt | while read -r name; do
    case $name in
    *-generator) ln -s /dev/null "$overlay/etc/systemd/system-generators/$name" ;;
    *) ln -s /dev/null "$units/$name" ;;
    esac
done
mkdir -p "$units/multi-user.target.wants"
ln -s /usr/lib/systemd/system/systemd-networkd.service "$units/multi-user.target.wants/"
chmod -R u=rwX,go=rX "$overlay"
# While these are no older than /usr, systemd skips ldconfig, hwdb and its other updates.
touch "$overlay/etc/.updated" "$overlay/var/.updated"

# No two machines may share host keys, and none should inherit the build machine's resolver.
: >"$overlay/etc/resolv.conf"
bsdtar -cf /tmp/root.tar --exclude './etc/ssh/ssh_host_*' "@$debian"
tar -rf /tmp/root.tar --owner=0 --group=0 --mtime=now -C "$overlay" .

# Inode tables and the journal are holes in a new file, so nothing is left to zero at boot.
mke2fs -q -t ext4 -L "$label" -m 0 -i 32768 -E assume_storage_prezeroed=1 -d /tmp/root.tar \
    "$image" "$size"
rm /tmp/root.tar
