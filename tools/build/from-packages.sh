#!/bin/sh
# from-packages.sh FOLDER COMMAND...: runs a program that fetch-packages.sh has unpacked, and that
# looks for its files in /usr. It sees the current folder as /src, and an empty /tmp.
# Run it in a private mount namespace.
set -eu
packages=$1
shift
mount -t tmpfs tmpfs /mnt
mkdir /mnt/usr /mnt/etc /mnt/dev /mnt/proc /mnt/src /mnt/tmp
ln -s usr/bin usr/lib usr/lib64 /mnt
mount --bind "$packages/usr" /mnt/usr
mount --bind "$packages/etc" /mnt/etc
mount --rbind /dev /mnt/dev
mount --rbind /proc /mnt/proc
mount --no-canonicalize --bind . /mnt/src
exec /usr/sbin/chroot /mnt /usr/bin/env -i -C /src PATH=/usr/bin HOME=/tmp "$@"
