#!/bin/bash
# Makes the Debian packages of the tenant, the provider, the controller and Sdom0.
# shellcheck source=tools/dist/deb.sh
. tools/dist/deb.sh

# add PACKAGE PROGRAM FOLDER: with its manual and completion.
add() {
    install -D "/in/programs/$2" "/tmp/$1$3/$2"
    "/in/programs/$2" --write-manual "/tmp/$1/usr/share"
}
for name in ssc ssc-provider ssc-controller; do
    add "$name" "$name" /usr/bin
done
install -D -m 644 -t /tmp/ssc-controller/usr/lib/systemd/system tools/dist/ssc-controller.service
mkdir -p /tmp/ssc/usr/share/doc/ssc
cp -r README.md docs /tmp/ssc/usr/share/doc/ssc/

host=/tmp/ssc-host
cp -r tools/sdom0/files $host
rm $host/etc/hostname
add ssc-host sscadm /usr/sbin
cp /in/programs/ssc-node $host/usr/sbin/
cp -r /in/release $host/usr/lib/ssc
mkdir $host/usr/lib/systemd/system/multi-user.target.wants
ln -s ../ssc-node.service $host/usr/lib/systemd/system/multi-user.target.wants/

for name in ssc ssc-provider ssc-controller ssc-host; do
    pack "$name"
done

mkdir -p /tmp/ssc-modules/usr/lib
cp -r /in/kernel/lib/modules /tmp/ssc-modules/usr/lib/
pack ssc-modules -z1
