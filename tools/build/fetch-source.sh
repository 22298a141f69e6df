#!/bin/bash
# fetch-source.sh PACKAGE SERIES: keeps a Debian source package, as downloaded.
# shellcheck source=tools/build/apt.sh
. tools/build/apt.sh
cd /out || exit
apt_source "$@"
