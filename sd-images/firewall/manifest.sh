# shellcheck shell=bash
shell
bridge
debian /usr/sbin/nft /etc/services
