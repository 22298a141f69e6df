# shellcheck shell=bash
program run configure
shell
bridge
debian /usr/sbin/nft
