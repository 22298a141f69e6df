# shellcheck shell=bash
mutual
program plug
shell
debian /usr/sbin/ethtool
