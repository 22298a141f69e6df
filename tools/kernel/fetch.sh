#!/bin/bash
# Keeps Debian's linux-source tarball, and the programs that only this build needs.
# shellcheck source=tools/build/apt.sh
. tools/build/apt.sh
apt_use "$(cat /etc/apt/sources.list)"
cd /tmp || exit
apt-get download "$(apt-cache depends linux-source | awk '$1 == "Depends:" { print $2 }')"
ls linux-source-*.deb >/out/source
dpkg-deb -x linux-source-*.deb unpacked
mv unpacked/usr/src/linux-source-*.tar.xz /out/linux.tar.xz
apt-get download bc libelf-dev libelf1t64
for package in bc_*.deb libelf*.deb; do
    dpkg-deb -x "$package" /out/tools
done
