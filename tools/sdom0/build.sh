#!/bin/bash
# build.sh PROGRAMS RELEASE: makes /out/sdom0.img by adding the files of those two steps to the base.
programs=/in/$1 release=/in/$2
cp --sparse=always /in/sdom0-base/base.img /out/sdom0.img

# add FILE FOLDER MODE. debugfs exits 0 whatever happens, so the file is read back.
add() {
    local target=$2/${1##*/}
    printf '%s\n' "write $1 $target" "set_inode_field $target mode 0100$3" |
        debugfs -w -f - /out/sdom0.img
    debugfs -R "cat $target" /out/sdom0.img | cmp - "$1"
}
for name in ssc-node sscadm; do
    add "$programs/$name" /usr/sbin 755
done
for file in "$release"/*; do
    add "$file" /usr/lib/ssc 644
done
