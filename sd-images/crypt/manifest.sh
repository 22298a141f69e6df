# shellcheck shell=bash
program plug
debian /usr/sbin/dmsetup
