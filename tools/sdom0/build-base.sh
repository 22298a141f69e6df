#!/bin/bash
# Makes /out/base.img: all of Sdom0's root but SSC's own programs, which change far more often.
overlay=/tmp/overlay
cp -r tools/sdom0/files "$overlay"
cp -r /in/kernel/lib/modules "$overlay/usr/lib/"
mkdir -p "$overlay/usr/lib/ssc" "$overlay/etc/systemd/system/multi-user.target.wants"
ln -s /usr/lib/systemd/system/ssc-node.service "$overlay/etc/systemd/system/multi-user.target.wants/"
# It saves and restores xl's domains, and holds up every boot until the network is online.
ln -s /dev/null "$overlay/etc/systemd/system/xendomains.service"
tools/sdom0/make-ext4.sh /in/sdom0-debian/root.tar "$overlay" ssc-root /out/base.img 16G
