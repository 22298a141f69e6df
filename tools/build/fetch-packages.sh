#!/bin/bash
# fetch-packages.sh LIST...: unpacks the packages in some lists, and all that they need, into /out.
# shellcheck source=tools/build/apt.sh
. tools/build/apt.sh
apt_use "$(cat /etc/apt/sources.list)"
mkdir -p /tmp/apt/cache/archives/partial
touch /tmp/apt/status
sed 's/#.*//' "$@" | xargs apt-get install --yes --download-only --no-install-recommends \
    -o Dir::State::status=/tmp/apt/status
mkdir -p /out/var/lib/dpkg
for package in /tmp/apt/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C /out --exclude=./usr/share/{man,locale}
    # For the list of components.
    { dpkg-deb --field "$package" Package Version && echo; } >>/out/var/lib/dpkg/status
done
