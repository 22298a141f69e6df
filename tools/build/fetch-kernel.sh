#!/bin/bash
# Unpacks Debian's generic kernel: /out/vmlinuz, /out/version and /out/lib/modules.
# shellcheck source=tools/build/apt.sh
. tools/build/apt.sh
apt_use "$(cat /etc/apt/sources.list)"
cd /tmp || exit
package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2 }')
version=${package#linux-image-}
apt-get download "$package"
dpkg-deb -x "$package"_*.deb unpacked
cp "unpacked/boot/vmlinuz-$version" /out/vmlinuz
mkdir /out/lib
mv unpacked/usr/lib/modules /out/lib/
depmod -b /out "$version"
echo "$version" >/out/version
