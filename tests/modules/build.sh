#!/bin/bash
# Builds the kernel modules that memscan must notice, for the sample guest's kernel.
# shellcheck source=tools/build/apt.sh
. tools/build/apt.sh
apt_use "$(cat /etc/apt/sources.list)"
version=$(cat /in/kernel/version)
series=${version%-amd64}
mkdir /tmp/modules
cp tests/modules/*.c /tmp/modules/
cd /tmp || exit

apt-get download "linux-headers-$version" "linux-headers-$series-common" "linux-kbuild-$series"
for package in linux-*.deb; do
    dpkg-deb -x "$package" .
done
headers=/tmp/usr/src/linux-headers-$version
# The packages expect to be installed in /.
sed -i 's| /usr/src/| /tmp/usr/src/|' "$headers/Makefile"

(cd modules && printf 'obj-m += %s\n' *.c | sed 's/c$/o/' >Kbuild)
make -j"$(nproc)" -C "$headers" M=/tmp/modules CONFIG_DEBUG_INFO_BTF_MODULES= KCFLAGS='-g0 -Werror'
cp modules/*.ko /out/
