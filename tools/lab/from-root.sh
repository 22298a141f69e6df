#!/bin/sh
# from-root.sh ROOT PROGRAM ARG...: runs a program of the build root on this machine, whose own
# libraries may be older. PROGRAM is a name in the root's PATH, or a path on this machine.
# Nothing is exported, so the programs that it starts in turn are this machine's own.
set -eu
if [ $# -lt 2 ]; then
    echo "usage: from-root.sh ROOT PROGRAM [ARG...]" >&2
    exit 2
fi
root=$1 name=$2
shift 2

case $name in
*/*) program=$name ;;
*) program=$root/usr/bin/$name && [ -e "$program" ] || program=$root/usr/sbin/$name ;;
esac
if [ ! -e "$program" ]; then
    echo "from-root.sh: $root has no program $name: run make" >&2
    exit 127
fi

lib=$root/usr/lib/x86_64-linux-gnu
# Python finds its own library from argv[0], and mtools and mke2fs their job from its last part.
exec "$lib/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$lib:$lib/swtpm" \
    --argv0 "$program" "$program" "$@"
