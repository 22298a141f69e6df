#!/bin/sh
# enter.sh ROOT [OUTSIDE INSIDE]... -- COMMAND...
# Runs in a private mount namespace, so the mounts end with COMMAND.
set -eu
root=$1
shift
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount -t tmpfs tmpfs "$root/in"
while [ "$1" != -- ]; do
    [ -e "$root$2" ] || mkdir "$root$2"
    mount --bind "$1" "$root$2"
    shift 2
done
shift
exec chroot "$root" env -C /src "$@"
